// What a pull moves, and where outside the group each file can be read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file_identity.h"
#include "core/manifest.h"
#include "weightcast/error.h"

namespace weightcast {

// One version of one object at one origin. It holds no credential, so it may go to any member.
struct Pin {
  enum class Access : std::uint8_t {
    ranges,
    stream,   // only from its first byte on
    literal,  // the origin does not have it: `version` is its content
    last = literal,
  };

  std::string key;         // below the origin's root, or empty for the root itself
  std::string version;     // changes with the content. Empty if the origin gives no such thing
  std::uint64_t size = 0;  // of the object
  std::uint64_t base = 0;  // where in the object the entry's bytes begin
  Access access = Access::ranges;
  bool by_content = false;  // `version` is a hash of the content, so it holds under any key

  bool operator==(const Pin&) const = default;
};

// Chunks that follow each other in an object.
struct Stretch {
  Pin pin;
  std::uint64_t offset = 0;  // in the object
  std::vector<std::uint32_t> lengths;

  [[nodiscard]] std::uint64_t bytes() const;
};

// A file's hash as its origin states it.
struct StatedHash {
  enum class Kind : std::uint8_t { none, sha256, git_blob, last = git_blob };

  Kind kind = Kind::none;
  std::string hex;

  bool operator==(const StatedHash&) const = default;
};

struct Replica {
  std::uint32_t source = 0;  // its place among the user's sources
  std::vector<Pin> pins;     // by entry
};

struct Catalog {
  Manifest manifest;
  std::vector<Replica> replicas;   // at least one
  std::vector<StatedHash> hashes;  // by entry
  std::string revision;            // the commit, if the origin has such things
  bool single_file = false;
  bool has_modes = false;             // otherwise each member's umask decides
  std::optional<Attributes> root;     // of a folder on a file system
  std::vector<FileIdentity> reached;  // see FileSource::reached()

  // Adds an entry to a catalog of one replica.
  void append(Entry entry, Pin pin, StatedHash hash = {});
  // Whether one stream has to read all of it, because its origin has no ranges.
  [[nodiscard]] bool indivisible() const;
};

// "dropped SOURCE: CAUSE".
std::string dropped_line(const std::string& source, const Error& error);

// Two members have ended with different digests.
Error divergence_error();

}  // namespace weightcast
