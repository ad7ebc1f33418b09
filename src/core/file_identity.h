#pragma once

#include <cstdint>
#include <map>
#include <string>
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
};

struct SourceFacts {
  std::string path;
  bool is_file = false;
  FileIdentity place;
  FileIdentity home;  // the directory that holds the files: `place` itself, or a file's parent
  Attributes attributes;
};

// Device numbers mean nothing between machines, so there the change time has to agree. Disks cloned
// from one image agree in that too, which is why one side must be on a network file system.
inline bool same_file(const FileIdentity& a, const FileIdentity& b) {
  if (a.inode != b.inode) return false;
  if (a.kernel == b.kernel && a.device == b.device) return true;
  return (a.networked || b.networked) && a.ctime_ns == b.ctime_ns;
}

template <class Value>
class FileIdentityMap {
 public:
  void insert(const FileIdentity& place, Value value) {
    by_inode_.emplace(place.inode, std::pair(place, value));
  }
  void insert(const std::vector<FileIdentity>& places) {
    for (const FileIdentity& place : places) insert(place, {});
  }

  // Asks `look` for the rest of the identity only if the inode is one of ours.
  [[nodiscard]] std::vector<Value> find(std::uint64_t inode, const auto& look) const {
    std::vector<Value> found;
    for (auto [item, end] = by_inode_.equal_range(inode); item != end; ++item) {
      if (same_file(item->second.first, look())) found.push_back(item->second.second);
    }
    return found;
  }
  [[nodiscard]] std::vector<Value> find(const FileIdentity& place) const {
    return find(place.inode, [&] { return place; });
  }
  [[nodiscard]] bool contains(const auto&... key) const { return !find(key...).empty(); }

  // Returns the value that `place` has afterwards.
  Value find_or_insert(const FileIdentity& place, Value value) {
    const std::vector<Value> found = find(place);
    if (found.empty()) insert(place, value);
    return found.empty() ? value : found.front();
  }

 private:
  std::multimap<std::uint64_t, std::pair<FileIdentity, Value>> by_inode_;
};

using FileIdentitySet = FileIdentityMap<bool>;

}  // namespace weightcast
