#include "files/receipts.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <unordered_map>

#include "base/codec.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr std::size_t kRecordBytes = 40;
constexpr std::size_t kCheckedBytes = 32;
constexpr std::size_t kKeptWholeReceipts = 8;
// Each member that shares a home may leave one.
constexpr std::size_t kMostPartsRead = 4;
constexpr std::chrono::hours kLifeOfAPart{24 * 30};

std::string hex_of(std::string_view text) {
  const Digest digest = digest_of(text);
  return fmt::format("{:016x}{:016x}", digest.high, digest.low);
}

struct LowWord {
  std::size_t operator()(const Digest& digest) const { return digest.low; }
};

}  // namespace

Receipts::Receipts(const std::string& origin, const std::string& destination, const Layout& layout,
                   const std::vector<Pin>& pins)
    : layout_(layout), pins_(pins) {
  if (const auto cache = user_cache_folder())
    folder_ = join_path(*cache, "weightcast/receipts-v1/" + hex_of(origin));
  part_ = join_path(folder_, "part-" + hex_of(local_host_name() + '\0' + destination));
  closed_ = folder_.empty();
}

std::optional<Digest> Receipts::key_of(ChunkId chunk) const {
  const Extent extent = layout_.extent(chunk);
  const Pin& pin = pins_[extent.entry];
  if (pin.version.empty()) return std::nullopt;
  return digest_of(fmt::format("{}\n{}\n{} {} {}", pin.by_content ? "" : pin.key, pin.version,
                               pin.size, pin.base + extent.offset, extent.length));
}

std::vector<std::string> Receipts::files_named(std::string_view prefix) const {
  std::vector<std::pair<std::filesystem::file_time_type, std::string>> found;
  std::error_code error;
  for (std::filesystem::directory_iterator item(folder_, error), end; item != end;
       item.increment(error)) {
    std::error_code vanished;
    if (name_of(item->path().native()).starts_with(prefix))
      found.emplace_back(item->last_write_time(vanished), item->path());
  }
  std::ranges::sort(found, std::greater<>());
  std::vector<std::string> paths(found.size());
  std::ranges::transform(found, paths.begin(), [](const auto& item) { return item.second; });
  return paths;
}

void Receipts::recall(const ChunkList& chunks, IoWatchdog& watchdog,
                      const std::function<void(ChunkId, const Digest&, bool)>& take) {
  if (folder_.empty() || chunks.empty()) return;
  std::unordered_multimap<Digest, ChunkId, LowWord> wanted;
  for (const ChunkId chunk : chunks) {
    if (const auto key = key_of(chunk)) wanted.emplace(*key, chunk);
  }
  const auto read = [&](const std::string& path, bool whole) {
    std::ifstream file(path, std::ios::binary);
    for (std::string record(kRecordBytes, '\0');
         !wanted.empty() && file.read(record.data(), kRecordBytes);) {
      watchdog.step();
      Decoder words(record);
      const auto key = words.read<Digest>();
      const auto digest = words.read<Digest>();
      if (words.get_fixed(8) != stable_hash(std::string_view(record).substr(0, kCheckedBytes)))
        continue;
      const auto [first, last] = wanted.equal_range(key);
      std::for_each(first, last, [&](const auto& item) { take(item.second, digest, whole); });
      wanted.erase(first, last);
    }
  };
  for (const std::string& path : files_named("whole-")) read(path, true);
  read(part_, false);
  // A restarted pod has a new name.
  std::vector<std::string> parts = files_named("part-");
  std::erase(parts, part_);
  parts.resize(std::min(parts.size(), kMostPartsRead));
  for (const std::string& path : parts) read(path, false);
}

std::string Receipts::records_of(const ChunkList& chunks, const DigestTable& digests) const {
  Encoder records;
  for (const ChunkId chunk : chunks) {
    const auto key = key_of(chunk);
    const auto digest = digests.find(chunk);
    if (!key || !digest) continue;
    Encoder record;
    record.put(*key);
    record.put(*digest);
    const std::string checked = record.take();
    records.put_raw(checked);
    records.put_fixed(stable_hash(checked), 8);
  }
  return records.take();
}

bool Receipts::append(const std::string& path, std::string_view records) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return false;
  // Over whatever half record a kill has left.
  const off_t end = status.st_size - (status.st_size % static_cast<off_t>(kRecordBytes));
  return ::pwrite(file.get(), records.data(), records.size(), end) == std::ssize(records);
}

void Receipts::note(const ChunkList& chunks, const DigestTable& digests) {
  const std::string records = records_of(chunks, digests);
  const std::scoped_lock lock(mutex_);
  if (!closed_ && !records.empty()) append(part_, records);
}

void Receipts::complete(const DigestTable& digests) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  ChunkList all(layout_.chunk_count());
  std::iota(all.begin(), all.end(), 0);
  const std::string records = records_of(all, digests);
  const std::string whole = join_path(folder_, "whole-" + hex_of(records));
  const std::string draft = part_ + "-whole";
  ::unlink(draft.c_str());
  if (records.empty() || ::utimensat(AT_FDCWD, whole.c_str(), nullptr, 0) == 0 ||
      (append(draft, records) && ::rename(draft.c_str(), whole.c_str()) == 0)) {
    ::unlink(part_.c_str());
  }

  const std::vector<std::string> wholes = files_named("whole-");
  for (std::size_t i = kKeptWholeReceipts; i < wholes.size(); ++i) ::unlink(wholes[i].c_str());
  for (const std::string& path : files_named("part-")) {
    std::error_code vanished;
    const auto written = std::filesystem::last_write_time(path, vanished);
    if (!vanished && written + kLifeOfAPart < std::filesystem::file_time_type::clock::now())
      ::unlink(path.c_str());
  }
}

void Receipts::discard() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  for (const std::string& path : files_named("")) ::unlink(path.c_str());
}

}  // namespace weightcast
