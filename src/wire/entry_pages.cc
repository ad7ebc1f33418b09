#include "wire/entry_pages.h"

#include <algorithm>

#include "base/codec.h"
#include "base/fail.h"
#include "core/limits.h"

namespace weightcast {
namespace {

constexpr std::size_t kPageBytes = 256 << 10;

// An entry starts with one byte: its kind, and which fields follow the path and the time.
constexpr std::uint8_t kKindMask = 0x03;
constexpr std::uint8_t kSparse = 0x04;
constexpr std::uint8_t kNewSize = 0x08;
constexpr std::uint8_t kNewMode = 0x10;
constexpr std::uint8_t kNewOwner = 0x20;

// Time stamps may be any 64-bit values, so their differences wrap around.
std::int64_t wrapping_sum(std::int64_t a, std::uint64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + b);
}

void put_entry(Encoder& page, const Entry& previous, const Entry& entry) {
  auto flags = static_cast<std::uint8_t>(entry.kind);
  if (entry.sparse()) flags |= kSparse;
  if (entry.size != previous.size) flags |= kNewSize;
  if (entry.attributes.mode != previous.attributes.mode) flags |= kNewMode;
  if (entry.owner != previous.owner) flags |= kNewOwner;
  const auto shared = static_cast<std::size_t>(
      std::ranges::mismatch(entry.path, previous.path).in1 - entry.path.begin());

  page.put(flags);
  page.put(shared);
  page.put(std::string_view(entry.path).substr(shared));
  page.put(wrapping_sum(entry.attributes.mtime_ns,
                        -static_cast<std::uint64_t>(previous.attributes.mtime_ns)));
  if ((flags & kNewSize) != 0) page.put(entry.size);
  if ((flags & kNewMode) != 0) page.put(entry.attributes.mode);
  if ((flags & kNewOwner) != 0) page.put(entry.owner);
  if (entry.sparse()) page.put(entry.hole_bytes);
  if (entry.kind == EntryKind::link) page.put(entry.target);
}

// Turns the previous entry into the next.
void get_entry(Decoder& page, Entry& entry) {
  const auto flags = page.read<std::uint8_t>();
  const auto shared = page.read<std::size_t>();
  if ((flags & kKindMask) > static_cast<std::uint8_t>(EntryKind::last) ||
      shared > std::min(entry.path.size(), limits::kPathBytes)) {
    fail_protocol("a page of the list of files is damaged");
  }
  entry.kind = static_cast<EntryKind>(flags & kKindMask);
  entry.path.resize(shared);
  entry.path += page.read<std::string>();
  entry.attributes.mtime_ns = wrapping_sum(entry.attributes.mtime_ns,
                                           static_cast<std::uint64_t>(page.read<std::int64_t>()));
  if ((flags & kNewSize) != 0) page.get(entry.size);
  if ((flags & kNewMode) != 0) page.get(entry.attributes.mode);
  if ((flags & kNewOwner) != 0) page.get(entry.owner);
  entry.hole_bytes = (flags & kSparse) != 0 ? page.read<std::uint64_t>() : 0;
  entry.target = entry.kind == EntryKind::link ? page.read<std::string>() : "";
}

}  // namespace

std::vector<std::string> pack_entries(const std::vector<Entry>& entries) {
  const Entry blank;
  const Entry* previous = &blank;
  std::vector<std::string> pages;
  Encoder page;
  for (const Entry& entry : entries) {
    put_entry(page, *previous, entry);
    previous = &entry;
    if (page.size() >= kPageBytes) {
      pages.push_back(page.take());
      previous = &blank;
    }
  }
  if (page.size() > 0) pages.push_back(page.take());
  return pages;
}

void unpack_entries(std::string_view page, const std::function<void(Entry)>& take) {
  Decoder decoder(page);
  Entry entry;
  while (!decoder.done()) {
    get_entry(decoder, entry);
    take(entry);
  }
}

}  // namespace weightcast
