#pragma once

#include <string>
#include <vector>

#include "base/digest.h"

namespace weightcast {

// A few KiB of a base's largest files, by which one version is told from another without reading
// it. It only steers the plan: each delta is checked against all the bytes that it uses.
struct BaseSample {
  struct File {
    std::string path;
    Digest digest;

    bool operator==(const File&) const = default;
  };

  std::vector<File> files;
  std::vector<std::string> names;  // of the folder: as the user gave it, and with links followed
};

}  // namespace weightcast
