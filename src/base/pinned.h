#pragma once

namespace weightcast {

// A base for classes that are neither copied nor moved, because callbacks or threads refer to them.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

// A base for abstract classes.
struct Interface : Pinned {
  virtual ~Interface() = default;
};

}  // namespace weightcast
