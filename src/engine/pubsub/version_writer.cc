#include "engine/pubsub/version_writer.h"

#include <bit>
#include <cstring>

#include "core/limits.h"
#include "weightcast/text.h"
#include "wire/protobuf.h"

namespace weightcast {
namespace {

std::size_t chunks_in(std::uint64_t bytes) {
  return (bytes + kLiveChunkBytes - 1) / kLiveChunkBytes;
}

template <class Byte>
std::span<Byte> chunk_at(std::span<Byte> bytes, std::size_t index) {
  const auto rest = bytes.subspan(index * kLiveChunkBytes);
  return rest.first(std::min<std::size_t>(rest.size(), kLiveChunkBytes));
}

std::span<const char> chars_of(std::span<const std::byte> bytes) {
  return {std::bit_cast<const char*>(bytes.data()), bytes.size()};
}

[[noreturn]] void fail_size(const TableItem& item, std::uint64_t given) {
  fail(ErrorCode::usage,
       fmt::format("the tensor '{}' was given {} bytes, and its type and shape make {}", item.name,
                   given, item.size),
       "give all of its bytes, row by row");
}

}  // namespace

void VersionWriter::add(const Tensor& tensor, const std::optional<std::string>& like) {
  begin({tensor.name, tensor.dtype, tensor.shape,
         tensor_bytes(tensor.name, tensor.dtype, tensor.shape)},
        like);
  append(tensor.bytes);
}

void VersionWriter::borrow(const Tensor& tensor) {
  add({tensor.name, tensor.dtype, tensor.shape}, {});
  if (tensor.bytes.size() != items_.back().size) fail_size(items_.back(), tensor.bytes.size());
  find_blocks();
  for (std::size_t chunk = 0; chunk < blocks_.size(); ++chunk)
    borrowed_.push_back(
        {blocks_[chunk], chunk_at(chars_of(tensor.bytes), chunk), items_.size() - 1, chunk});
  taken_ = tensor.bytes.size();
}

void VersionWriter::store_borrowed() {
  pool_.for_each(borrowed_.size(), helpers_, [&](std::size_t index) {
    const auto& [block, bytes, item, chunk] = borrowed_[index];
    revisions_[item][chunk] = block->add(bytes);
  });
  borrowed_.clear();
}

void VersionWriter::tie(const std::string& name, const std::string& earlier) {
  if (!has_tensor(earlier)) {
    fail(ErrorCode::usage,
         fmt::format("'{}' is tied to '{}', which has not been given", name, earlier),
         "give that one first");
  }
  TableItem item = items_[tensors_.at(earlier)];
  item.name = name;
  begin(std::move(item), earlier);
  taken_ = items_.back().size;
}

void VersionWriter::begin(TableItem item, const std::optional<std::string>& like) {
  // The most that an item takes in a message, apart from its texts and its shape.
  constexpr std::size_t kBytesPerItem = 96;
  end_item();
  table_bytes_ += kBytesPerItem + item.name.size() + item.file.size() + item.target.size() +
                  (8 * item.shape.size());
  if (table_bytes_ > limits::kMessageBytes - limits::kMetadataBytes) {
    fail(ErrorCode::limit,
         fmt::format("the list of tensors passes its limit of {} after {} of them",
                     format_size(limits::kMessageBytes - limits::kMetadataBytes), items_.size()),
         "publish fewer and larger tensors");
  }
  if (const auto twin = like ? tensors_.find(*like) : tensors_.end();
      twin != tensors_.end() && items_[twin->second].size == item.size)
    item.tied_to = items_[twin->second].tied_to.value_or(twin->second);
  if (!item.dtype.empty() && !tensors_.try_emplace(item.name, items_.size()).second) {
    fail(ErrorCode::usage, fmt::format("the name '{}' is given twice", item.name),
         "give each tensor a name of its own");
  }
  items_.push_back(std::move(item));
  revisions_.emplace_back();
  blocks_.clear();
  taken_ = 0;
}

void VersionWriter::end_item() {
  if (!items_.empty() && taken_ != items_.back().size)
    fail_size(items_.back(), taken_ + partial_.size());
}

void VersionWriter::append(std::span<const std::byte> given) {
  if (items_.empty())
    fail(ErrorCode::usage, "there are bytes before the first tensor", "add it first");
  const TableItem& item = items_.back();
  std::span<const char> bytes = chars_of(given);
  if (bytes.size() > item.size - taken_ - partial_.size())
    fail_size(item, taken_ + partial_.size() + bytes.size());
  while (!bytes.empty()) {
    const std::uint64_t left = item.size - taken_;
    std::size_t count =
        bytes.size() == left ? left : bytes.size() / kLiveChunkBytes * kLiveChunkBytes;
    if (partial_.empty() && count > 0) {
      take_chunks(bytes.first(count));
    } else {
      const std::size_t chunk = std::min<std::uint64_t>(left, kLiveChunkBytes);
      count = std::min(bytes.size(), chunk - partial_.size());
      partial_.insert(partial_.end(), bytes.data(), bytes.data() + count);
      if (partial_.size() == chunk) take_chunks(std::exchange(partial_, {}));
    }
    bytes = bytes.subspan(count);
  }
}

void VersionWriter::take_chunks(std::span<const char> bytes) {
  TableItem& item = items_.back();
  const std::size_t first = chunks_in(taken_);
  if (item.tied_to && !equals_twin(bytes)) {
    const Revisions& twin = revisions_[std::exchange(item.tied_to, std::nullopt).value_or(0)];
    std::vector<char> same(first > 0 ? kLiveChunkBytes : 0);
    for (std::size_t chunk = 0; chunk < first; ++chunk) {
      twin[chunk]->read(0, same);
      store(chunk, same);
    }
  }
  if (!item.tied_to) store(first, bytes);
  taken_ += bytes.size();
}

bool VersionWriter::equals_twin(std::span<const char> bytes) {
  store_borrowed();
  const Revisions& twin = revisions_[items_.back().tied_to.value_or(0)];
  std::atomic<bool> equal = true;
  pool_.for_each(chunks_in(bytes.size()), helpers_, [&](std::size_t index) {
    if (!equal) return;
    const auto ours = chunk_at(bytes, index);
    std::vector<char> theirs(ours.size());
    twin[chunks_in(taken_) + index]->read(0, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size()) != 0) equal = false;
  });
  return equal;
}

void VersionWriter::store(std::size_t first, std::span<const char> bytes) {
  if (blocks_.empty()) find_blocks();
  pool_.for_each(chunks_in(bytes.size()), helpers_, [&](std::size_t index) {
    revisions_.back()[first + index] = blocks_[first + index]->add(chunk_at(bytes, index));
  });
}

void VersionWriter::find_blocks() {
  const TableItem& item = items_.back();
  revisions_.back().resize(chunks_in(item.size));
  const Layout* const layout = earlier_ ? &earlier_->table->layout : nullptr;
  const auto entry = layout != nullptr ? layout->manifest().find(path_of_item(item)) : std::nullopt;
  if (entry && layout->manifest()[*entry].size == item.size) {
    const Run run = layout->chunks_of(*entry);
    for (const auto& revision : std::span(earlier_->chunks).subspan(run.first, run.count))
      blocks_.push_back(revision->block());
    return;
  }
  const std::shared_ptr<Memory> memory = allocator_->allocate(item.size);
  for (std::size_t index = 0; index < chunks_in(item.size); ++index) {
    blocks_.push_back(std::make_shared<Block>(allocator_, memory, index * kLiveChunkBytes,
                                              chunk_at(memory->bytes(), index).size()));
  }
}

VersionPtr VersionWriter::finish(VersionInfo info) {
  end_item();
  store_borrowed();
  info.table = digest_of(encode(items_));
  const bool is_same = earlier_ && earlier_->table->digest == info.table;
  Version version{info,
                  is_same ? earlier_->table : std::make_shared<TensorTable>(items_, info.table)};
  const Layout& layout = version.table->layout;
  version.chunks.resize(layout.chunk_count());
  for (std::size_t item = 0; item < items_.size(); ++item) {
    std::ranges::move(revisions_[item], version.chunks.begin() +
                                            layout.chunks_of(version.table->entry_of(item)).first);
  }
  return std::make_shared<Version>(std::move(version));
}

TensorSource source_of(const std::vector<Tensor>& tensors) {
  return [&tensors](TensorWriter& writer) {
    std::map<const std::byte*, const Tensor*> seen;
    for (const Tensor& tensor : tensors) {
      const Tensor& first = *seen.try_emplace(tensor.bytes.data(), &tensor).first->second;
      const bool is_tied = &first != &tensor && !tensor.bytes.empty() &&
                           first.dtype == tensor.dtype && first.shape == tensor.shape &&
                           first.bytes.size() == tensor.bytes.size();
      is_tied ? writer.tie(tensor.name, first.name) : writer.borrow(tensor);
    }
  };
}

}  // namespace weightcast
