#include "live/block.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/copy_bytes.h"
#include "codec/bytes.h"
#include "codec/kernels.h"

namespace weightcast {
namespace {

// Both sides of so much stay in the core's first cache between being compared and being read again.
constexpr std::size_t kComparedBytes = 8 << 10;
// Past one byte in so many, a list of changes is half as long as the bytes, and far slower.
constexpr std::size_t kBytesPerChange = 8;

// Appends the changes in the kComparedBytes, or fewer, from `offset` on.
std::uint32_t* find_changes(std::span<const codec::Byte> from, std::span<const codec::Byte> to,
                            std::size_t offset, std::uint32_t* out) {
  constexpr std::size_t kWords = kComparedBytes / 64;
  const std::size_t length = std::min(kComparedBytes, from.size() - offset);
  std::array<std::uint64_t, kWords> marks;  // NOLINT(*-member-init): the kernel fills it
  codec::fastest_kernels().mark_differences(&from[offset], &to[offset], length, marks.data());
  // The next stretch is fetched meanwhile, or the memory would idle for half of the time.
  std::size_t fetched = offset + length;
  const std::size_t fetch_end = std::min(fetched + kComparedBytes, from.size());
  const auto fetch_line = [&] {
    __builtin_prefetch(&from[fetched]);
    __builtin_prefetch(&to[fetched]);
    fetched += 64;
  };
  // Whether a word has marks cannot be predicted, so those that do are listed without a branch.
  std::array<std::uint8_t, kWords> marked;  // NOLINT(*-member-init): only written ones are read
  std::size_t count = 0;
  for (std::size_t word = 0; word < (length + 63) / 64; ++word) {
    marked[count] = static_cast<std::uint8_t>(word);
    count += marks[word] != 0 ? 1U : 0U;
  }
  while (count > 0) {
    std::size_t left = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t word = marked[i];
      if (fetched < fetch_end) fetch_line();
      const std::size_t at =
          offset + (64 * word) + static_cast<unsigned>(std::countr_zero(marks[word]));
      *out++ = static_cast<std::uint32_t>((at << 8U) | (from[at] ^ to[at]));
      marked[left] = marked[i];
      left += (marks[word] &= marks[word] - 1) != 0 ? 1U : 0U;
    }
    count = left;
  }
  return out;
}

template <class T>
std::span<const T> keep(std::span<const T> values, Allocator& allocator,
                        std::shared_ptr<const void>& memory) {
  if (values.empty()) return {};
  const std::shared_ptr<void> room = allocator.allocate_patch(values.size_bytes());
  std::memcpy(room.get(), values.data(), values.size_bytes());
  memory = room;
  return {static_cast<const T*>(room.get()), values.size()};
}

}  // namespace

Revision::Patch Revision::compare(std::span<const char> from, std::span<const char> to,
                                  Allocator& allocator) {
  const std::size_t most = from.size() / kBytesPerChange;
  static thread_local std::vector<std::uint32_t> found;  // NOLINT(*-exit-time-destructors)
  found.resize(std::max(found.size(), most + kComparedBytes));
  std::uint32_t* end = found.data();
  for (std::size_t at = 0; at < from.size(); at += kComparedBytes) {
    end = find_changes(codec::as_unsigned(from), codec::as_unsigned(to), at, end);
    // A start that is far too dense settles it, unless that may be just one rewritten row.
    if (std::cmp_greater(
            end - found.data(),
            std::min(most, 2 * (at + kComparedBytes) / kBytesPerChange + kComparedBytes))) {
      Patch patch;
      patch.whole = keep(to, allocator, patch.memory);
      return patch;
    }
  }
  Patch patch;
  patch.changes = keep(std::span<const std::uint32_t>(found.data(), end), allocator, patch.memory);
  return patch;
}

void Revision::apply(const Patch& patch, std::size_t offset, std::span<char> bytes) {
  if (!patch.whole.empty()) copy_bytes(patch.whole.subspan(offset, bytes.size()), bytes);
  const std::span<codec::Byte> out = codec::as_writable_unsigned(bytes);
  // It wraps for a change before `offset`.
  const auto place_of = [&](std::uint32_t change) { return (change >> 8U) - offset; };
  constexpr std::size_t kAhead = 48;
  const std::span<const std::uint32_t> changes = patch.changes;
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const std::size_t later = place_of(changes[std::min(i + kAhead, changes.size() - 1)]);
    if (later < out.size()) __builtin_prefetch(&out[later], 1);
    if (const std::size_t at = place_of(changes[i]); at < out.size())
      out[at] ^= static_cast<codec::Byte>(changes[i]);
  }
}

Revision::~Revision() { set_patch({}); }

void Revision::set_patch(Patch patch) {
  block_->allocator_->patch_bytes += patch.size() - patch_.size();
  patch_ = std::move(patch);
}

void Revision::read(std::size_t offset, std::span<char> out) const {
  const std::scoped_lock lock(block_->mutex_);
  if (patch_.whole.empty()) copy_bytes(block_->bytes().subspan(offset, out.size()), out);
  apply(patch_, offset, out);
}

// All that can fail comes before the memory is changed.
void Revision::put_in_place(const std::shared_ptr<Memory>& memory) {
  Block& block = *block_;
  const std::scoped_lock lock(block.mutex_);
  if (memory && memory != block.memory_) {
    memory->fill(block.offset_, block.bytes());
    block.memory_ = memory;
  }
  if (patch_.size() == 0) return;
  Allocator& allocator = *block.allocator_;
  std::vector<std::pair<std::shared_ptr<Revision>, Patch>> others;
  for (const auto& weak : block.revisions_) {
    const std::shared_ptr<Revision> other = weak.lock();
    if (!other || other.get() == this || !other->patch_.whole.empty()) continue;
    Patch patch;
    if (patch_.whole.empty() && other->patch_.changes.empty()) {
      patch = patch_;  // XOR undoes itself
    } else {
      std::vector<char> theirs(block.bytes().begin(), block.bytes().end());
      std::vector<char> ours = theirs;
      apply(other->patch_, 0, theirs);
      apply(patch_, 0, ours);
      patch = compare(ours, theirs, allocator);
    }
    others.emplace_back(other, std::move(patch));
  }
  apply(patch_, 0, block.bytes());
  set_patch({});
  for (auto& [other, patch] : others) other->set_patch(std::move(patch));
}

std::shared_ptr<Revision> Block::add(std::span<const char> bytes) {
  auto revision = std::make_shared<Revision>(shared_from_this());
  const std::scoped_lock lock(mutex_);
  if (filled_) {
    revision->set_patch(Revision::compare(this->bytes(), bytes, *allocator_));
  } else {
    memory_->fill(offset_, bytes);
    filled_ = true;
  }
  std::erase_if(revisions_, [](const auto& weak) { return weak.expired(); });
  revisions_.push_back(revision);
  return revision;
}

}  // namespace weightcast
