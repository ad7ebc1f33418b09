// From the flat list of names that an object store gives to a tree.
#pragma once

#include "origin/origin.h"

namespace weightcast {

struct ListedFile {
  std::string path;  // with a slash at the end, a folder
  Pin pin;
  std::optional<std::int64_t> mtime_ns;
  StatedHash hash;
  std::string target;  // if it is to be a link
};

// Adds the folders, and leaves out what the filter does. `origin` is for errors. Throws Failure
// (source or limit) for a name that no safe tree can have.
Catalog catalog_of(std::vector<ListedFile> files, const Filter& filter, const std::string& origin);
Catalog catalog_of_file(ListedFile file, const Selection& selection, const std::string& origin);

// Throws Failure (limit), so that a listing without end does not fill the memory.
void require_listable(std::size_t files, const std::string& origin);

}  // namespace weightcast
