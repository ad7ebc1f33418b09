// S3 and its kin mostly make an object's ETag from its MD5, or from those of the parts in which it
// was uploaded. So an ETag can prove a file on the disk right, and can never prove it wrong.
#pragma once

#include <string_view>
#include <vector>

#include "base/checksums.h"
#include "core/catalog.h"

namespace weightcast {

// Starts the version of a Pin that goes by the ETag.
inline constexpr std::string_view kByEtag = "etag ";

class EtagHash {
 public:
  // The ways in which this pin's ETag may have been made, the likeliest first.
  static std::vector<EtagHash> guesses(const Pin& pin);

  void add(std::span<const char> bytes);
  // Once. As a Pin's version.
  std::string finish();

 private:
  // 0 for an object that was uploaded whole.
  explicit EtagHash(std::uint64_t part_bytes) : part_bytes_(part_bytes) {}
  void end_part();

  std::uint64_t part_bytes_;
  std::uint64_t in_part_ = 0;
  std::uint64_t parts_ = 0;
  Sha part_{Sha::Kind::md5};
  Sha of_parts_{Sha::Kind::md5};
};

}  // namespace weightcast
