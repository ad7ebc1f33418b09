#include "origin/web/etag.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {

std::vector<EtagHash> EtagHash::guesses(const Pin& pin) {
  // Each is a pass over the file.
  constexpr std::size_t kMostGuesses = 4;
  constexpr std::size_t kMd5Digits = 32;
  constexpr std::uint64_t kMib = 1 << 20;
  if (!pin.version.starts_with(kByEtag) || pin.size == 0) return {};
  const auto words = split(std::string_view(pin.version).substr(kByEtag.size()), '-');
  const std::uint64_t parts = words.size() == 2 ? parse_unsigned(words[1]).value_or(0) : 0;
  if (words[0].size() != kMd5Digits || !from_hex(words[0]) || (words.size() > 1 && parts == 0) ||
      parts > pin.size) {
    return {};
  }
  std::vector<std::uint64_t> sizes;
  const auto consider = [&](std::uint64_t size) {
    if ((pin.size + size - 1) / size == parts && std::ranges::count(sizes, size) == 0)
      sizes.push_back(size);
  };
  if (parts <= 1) {
    sizes.push_back(parts * pin.size);
  } else {
    // The defaults of the AWS tools, MinIO, rclone, s3cmd, s5cmd and s3fs, and round numbers.
    for (const std::uint64_t mib : {8U, 16U, 5U, 15U, 50U, 10U, 64U, 32U, 100U, 128U, 256U, 512U})
      consider(mib * kMib);
    const std::uint64_t even = (pin.size + parts - 1) / parts;
    consider((even + kMib - 1) / kMib * kMib);
    consider(even);
  }
  sizes.resize(std::min(sizes.size(), kMostGuesses));
  std::vector<EtagHash> hashes;
  try {
    for (const std::uint64_t size : sizes) hashes.push_back(EtagHash(size));
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): a system in FIPS mode has no MD5
  }
  return hashes;
}

void EtagHash::add(std::span<const char> bytes) {
  while (!bytes.empty()) {
    const std::size_t size =
        part_bytes_ == 0 ? bytes.size() : std::min(bytes.size(), part_bytes_ - in_part_);
    part_.add(bytes.first(size));
    bytes = bytes.subspan(size);
    in_part_ += size;
    if (in_part_ == part_bytes_) end_part();
  }
}

void EtagHash::end_part() {
  of_parts_.add(from_hex(std::exchange(part_, Sha(Sha::Kind::md5)).finish()).value_or(""));
  in_part_ = 0;
  ++parts_;
}

std::string EtagHash::finish() {
  if (part_bytes_ == 0) return fmt::format("{}{}", kByEtag, part_.finish());
  if (in_part_ > 0) end_part();
  return fmt::format("{}{}-{}", kByEtag, of_parts_.finish(), parts_);
}

}  // namespace weightcast
