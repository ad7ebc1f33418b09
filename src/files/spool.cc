#include "files/spool.h"

#include <fcntl.h>

#include "base/system.h"

namespace weightcast {
namespace {

File make_nameless_file(const std::string& preferred) {
  const std::string temporary = environment_variable("TMPDIR").value_or("/tmp");
  for (const std::string& folder : {preferred, temporary}) {
    if (Fd fd(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)); fd)
      return {std::move(fd), folder, ErrorCode::destination};
  }
  fail_system(ErrorCode::destination, errno, "create a temporary file there", temporary);
}

}  // namespace

void Spool::put(ChunkId chunk, std::span<const char> bytes) {
  const std::scoped_lock lock(mutex_);
  if (places_.contains(chunk)) return;
  if (!file_) file_ = std::make_unique<File>(make_nameless_file(folder_));
  file_->write_at(end_, bytes);
  places_[chunk] = {std::exchange(end_, end_ + bytes.size()), bytes.size()};
}

std::span<char> Spool::get(ChunkId chunk, std::span<char> buffer) const {
  const std::scoped_lock lock(mutex_);
  const auto [offset, length] = places_.at(chunk);
  if (!file_->read_at(offset, buffer.first(length)))
    fail_system(ErrorCode::destination, EIO, "read a temporary file", folder_);
  return buffer.first(length);
}

}  // namespace weightcast
