// The tree that a transfer moves.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weightcast {

using Rank = std::uint32_t;
using EntryId = std::uint32_t;  // a position in a manifest

enum class EntryKind : std::uint8_t { file, directory, link, last = link };

struct Attributes {
  std::uint32_t mode = 0;     // permission bits
  std::int64_t mtime_ns = 0;  // since the Unix epoch

  bool operator==(const Attributes&) const = default;
};

struct Entry {
  std::string path;  // relative, and any bytes but NUL
  EntryKind kind = EntryKind::file;
  Rank owner = 0;  // the member whose reading of the file counts
  std::uint64_t size = 0;
  Attributes attributes;
  std::string target;            // of a link
  std::uint64_t hole_bytes = 0;  // holes are neither sent nor written

  [[nodiscard]] bool sparse() const { return hole_bytes > 0; }
  [[nodiscard]] std::uint64_t data_bytes() const { return size - hole_bytes; }

  bool operator==(const Entry&) const = default;
};

// Tree order: a directory comes directly before everything inside it.
bool path_less(std::string_view a, std::string_view b);

inline constexpr std::string_view kStagingPrefix = ".weightcast-staging-";
// Whether this is the name of a staging area, which no tree may contain.
inline bool is_reserved_name(std::string_view name) { return name.starts_with(kStagingPrefix); }

// Whether a link that lies `depth` directories below a root cannot lead out of it. ".." may only
// start the target: later on it could follow another link, and climb from where that one led.
bool link_stays_inside(std::string_view target, std::size_t depth);

// Entries in tree order. Since append() is the only way in, whoever holds a Manifest knows that
// no path or link leaves the tree, that no path passes through a link, and that the limits hold.
class Manifest {
 public:
  // Throws Failure (limit or protocol), and is then unchanged.
  void append(Entry entry);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const Entry& operator[](EntryId id) const { return entries_[id]; }
  [[nodiscard]] EntryId size() const { return static_cast<EntryId>(entries_.size()); }
  [[nodiscard]] std::uint64_t files() const { return files_; }  // links included
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  [[nodiscard]] std::optional<EntryId> find(std::string_view path) const;
  // The first entry after `id` that is not inside it.
  [[nodiscard]] EntryId subtree_end(EntryId id) const;

 private:
  void check_position(const Entry& entry) const;
  void check_totals(const Entry& entry) const;

  std::vector<Entry> entries_;
  std::uint64_t files_ = 0;
  std::uint64_t bytes_ = 0;
  std::size_t path_bytes_ = 0;
};

// Throws Failure (limit or protocol) unless the entry could be part of some manifest.
void check_entry(const Entry& entry);

}  // namespace weightcast
