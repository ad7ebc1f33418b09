// The folder of an agent's cache. In format version 1 it holds:
//
//   weightcast-cache-v1   an empty file, which the running agent has locked
//   objects/              the content of each file, once. See cache/object_store.h
//   sources/              which files each version of a source has. See cache/listing_store.h
//   hub/                  the same files as a Hugging Face cache. See cache/hub_view.h
#pragma once

#include "files/file.h"

namespace weightcast {

class CacheFolder {
 public:
  // Creates it if it is missing or empty. Throws Failure (destination) if it holds anything else,
  // is of a later version, or is in use.
  explicit CacheFolder(const std::string& path);

  [[nodiscard]] const Directory& root() const { return root_; }
  // Empty if there is no such file.
  [[nodiscard]] std::optional<std::string> read(const std::string& relative) const;
  // The file is then whole or as it was, even after a power cut. One thread at a time for each
  // path.
  void write(const std::string& relative, std::string_view bytes, std::uint32_t mode) const;

 private:
  Directory root_;
  File lock_;
};

}  // namespace weightcast
