#include "transport/chunk_sender.h"

#include "core/limits.h"
#include "wire/v1.h"

namespace weightcast {

ChunkSender::ChunkSender(Transports& transports, const Channel& channel,
                         const msg::OpenStream& request, const WaitLimits& wait, Admit admit)
    : wait_(wait),
      admit_(std::move(admit)),
      batch_bytes_(request.batch_bytes),
      most_chunks_(channel.version() == v1::kVersion ? 1 : limits::kChunksPerBatch),
      stream_(transports.open_sender(channel, request, wait)) {}

std::span<char> ChunkSender::room() {
  if (buffer_.empty()) buffer_ = stream_->lend(wait_);
  return buffer_.subspan(used_);
}

void ChunkSender::add(const ChunkHeader& header) {
  headers_.push_back(header);
  used_ += header.length;
}

void ChunkSender::add(const ChunkHeader& header, std::span<const char> bytes) {
  const bool goes_alone = bytes.size() > batch_bytes_ / 2;
  if (goes_alone || used_ + bytes.size() > batch_bytes_ || headers_.size() == most_chunks_) send();
  if (!goes_alone) {
    std::ranges::copy(bytes, room().begin());
    add(header);
  } else if (admit_(bytes.size())) {
    stream_->send({{header}, bytes}, wait_);
  }
}

void ChunkSender::send() {
  if (headers_.empty()) return;
  const Batch batch{std::exchange(headers_, {}),
                    std::exchange(buffer_, {}).first(std::exchange(used_, 0))};
  if (admit_(batch.payload.size())) stream_->send(batch, wait_);
}

void ChunkSender::send_file(const std::vector<ChunkHeader>& headers, int file,
                            std::uint64_t offset) {
  if (!admit_(payload_bytes(headers))) return;
  // The call may be stuck on the disk, so it has to show that it is not.
  const auto watched = wait_.watchdog.may_use_disk();
  const WaitLimits beating{wait_.silence, wait_.watchdog, [&] { wait_.watchdog.heartbeat(); }};
  beating.check();
  stream_->send_file(headers, file, offset, beating);
}

void ChunkSender::flush() {
  send();
  stream_->flush(wait_);
}

}  // namespace weightcast
