#include "origin/origin.h"

#include "base/fail.h"

namespace weightcast {

void Cutter::add(std::span<const char> bytes) {
  const std::size_t skipped = std::min<std::uint64_t>(skip_, bytes.size());
  skip_ -= skipped;
  for (bytes = bytes.subspan(skipped); !bytes.empty() && !done();) {
    const std::size_t length = stretch_.lengths[next_];
    std::span<const char> chunk = bytes.first(std::min(length - pending_.size(), bytes.size()));
    bytes = bytes.subspan(chunk.size());
    if (chunk.size() < length) {
      pending_.insert(pending_.end(), chunk.begin(), chunk.end());
      if (pending_.size() < length) return;
      chunk = pending_;
    }
    take_({chunk, digest_of(chunk)});
    pending_.clear();
    ++next_;
  }
}

void fail_replaced(std::string path) {
  fail_at(ErrorCode::source_changed, std::move(path), "the source changed during the transfer",
          "wait until whatever writes it has finished, then run again");
}

}  // namespace weightcast
