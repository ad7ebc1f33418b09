#pragma once

#include "files/file.h"

namespace weightcast {

// Says that a transfer is reading a folder, so that another's --keep spares it. It changes nothing
// in the folder. Where the file system has no locks, or keeps them to one host, a base that is
// removed costs that transfer bytes, and a source makes it fail.
class FolderInUse : Pinned {
 public:
  explicit FolderInUse(const Directory& folder);
  ~FolderInUse();

 private:
  std::optional<File> opened_;
};

bool is_in_use(const Directory& folder);

}  // namespace weightcast
