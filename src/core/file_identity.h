#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/manifest.h"

namespace weightcast {

// What a member can tell of a file or a directory without writing to it. This is how a source is
// recognised under another name; destinations, which may be written, use marks instead.
struct FileIdentity {
  std::uint64_t kernel = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t ctime_ns = 0;
  bool networked = false;

  static auto fields(auto& self) {
    return std::tie(self.kernel, self.device, self.inode, self.ctime_ns, self.networked);
  }
};

struct SourceFacts {
  std::string path;
  bool is_file = false;
  FileIdentity place;
  FileIdentity home;  // the directory that holds the files: `place` itself, or a file's parent
  Attributes attributes;

  static auto fields(auto& self) {
    return std::tie(self.path, self.is_file, self.place, self.home, self.attributes);
  }
};

// Device numbers mean nothing between machines, so there the change time has to agree. Disks cloned
// from one image agree in that too, which is why one side must be on a network file system.
inline bool same_place(const FileIdentity& a, const FileIdentity& b) {
  if (a.inode != b.inode) return false;
  if (a.kernel == b.kernel && a.device == b.device) return true;
  return (a.networked || b.networked) && a.ctime_ns == b.ctime_ns;
}

class FileIdentitySet {
 public:
  void insert(const std::vector<FileIdentity>& places) {
    for (const FileIdentity& place : places) by_inode_.emplace(place.inode, place);
  }

  // Asks `look` for the rest of the place only if the inode is one of ours.
  template <class Look>
  [[nodiscard]] bool contains(std::uint64_t inode, const Look& look) const {
    const auto [first, last] = by_inode_.equal_range(inode);
    return std::any_of(first, last,
                       [&](const auto& item) { return same_place(item.second, look()); });
  }
  [[nodiscard]] bool contains(const FileIdentity& place) const {
    return contains(place.inode, [&] { return place; });
  }

 private:
  std::multimap<std::uint64_t, FileIdentity> by_inode_;
};

}  // namespace weightcast
