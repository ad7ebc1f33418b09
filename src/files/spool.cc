#include "files/spool.h"

#include <fcntl.h>

namespace weightcast {

bool Spool::put(ChunkId chunk, std::span<const char> bytes) try {
  constexpr std::size_t kMostInMemory = 32 << 20;
  const auto length = static_cast<std::uint32_t>(bytes.size());
  const std::scoped_lock lock(mutex_);
  if (places_.contains(chunk)) return true;
  if (folder_.empty() || memory_.size() + length <= kMostInMemory) {
    memory_.reserve(kMostInMemory);
    places_[chunk] = {memory_.size(), length};
    memory_.append(bytes.data(), length);
    return true;
  }
  if (!file_) {
    Fd fd(::open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    file_ = std::make_unique<File>(std::move(fd), folder_, ErrorCode::destination);
  }
  if (file_->fd() < 0 || file_bytes_ + length > room_) return false;
  file_->write_at(file_bytes_, bytes);
  places_[chunk] = {std::exchange(file_bytes_, file_bytes_ + length), length, true};
  return true;
} catch (const Failure&) {
  return false;
}

std::span<char> Spool::get(ChunkId chunk, std::span<char> buffer) const {
  const std::scoped_lock lock(mutex_);
  const auto [offset, length, in_file] = places_.at(chunk);
  if (!in_file) {
    memory_.copy(buffer.data(), length, offset);
  } else if (!file_->read_at(offset, buffer.first(length))) {
    fail_system(ErrorCode::destination, EIO, "read a temporary file", folder_);
  }
  return buffer.first(length);
}

}  // namespace weightcast
