#include "files/folder_lock.h"

#include <sys/file.h>

namespace weightcast {

FolderInUse::FolderInUse(const Directory& folder) {
  if (folder.is_readable(".")) opened_ = folder.open_if_there("", Links::follow);
  if (opened_) ::flock(opened_->fd(), LOCK_SH | LOCK_NB);
}

// A forked child may hold the descriptor too, so closing ours is not enough.
FolderInUse::~FolderInUse() {
  if (opened_) ::flock(opened_->fd(), LOCK_UN);
}

bool is_in_use(const Directory& folder) {
  const File opened = folder.open_to_read("");
  if (::flock(opened.fd(), LOCK_EX | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  ::flock(opened.fd(), LOCK_UN);
  return false;
}

}  // namespace weightcast
