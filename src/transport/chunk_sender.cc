#include "transport/chunk_sender.h"

#include "base/copy_bytes.h"
#include "core/limits.h"
#include "wire/v1.h"

namespace weightcast {

ChunkSender::ChunkSender(Transports& transports, const Channel& channel,
                         const msg::OpenStream& request, const WaitLimits& wait, Admit admit)
    : wait_(wait),
      admit_(std::move(admit)),
      batch_bytes_(request.batch_bytes),
      most_chunks_(channel.version() == v1::kVersion ? 1 : limits::kChunksPerBatch),
      stream_(transports.open_sender(channel, request, wait)),
      governor_(transports.compression_for(request)) {
  Meter::take_sleep();  // opening a stream says nothing of its link
}

Coding ChunkSender::next_coding(Headroom receiver, bool came_plain) {
  if (const Meter::Sleep sleep = Meter::take_sleep(CompressionGovernor::kPeriod);
      sleep.span > Seconds(0)) {
    governor_.observe(headroom_of(sleep.on_links + sleep.idle, sleep.span),
                      headroom_of(sleep.on_links, sleep.span), receiver);
  }
  return governor_.next_batch(came_plain);
}

std::span<char> ChunkSender::room() {
  if (buffer_.empty()) {
    const Meter::During waiting(Meter::Phase::receiver);
    buffer_ = stream_->lend(wait_);
  }
  return buffer_.subspan(gathered_.wire);
}

void ChunkSender::add(const ChunkHeader& header, const ByteCount& traffic) {
  headers_.push_back(header);
  gathered_ += traffic;
}

void ChunkSender::add(const ChunkHeader& header, const ByteCount& traffic,
                      std::span<const char> bytes) {
  const bool goes_alone = bytes.size() > batch_bytes_ / 2;
  if (goes_alone || gathered_.wire + bytes.size() > batch_bytes_ || headers_.size() == most_chunks_)
    send();
  if (goes_alone) {
    send({{header}, bytes}, traffic);
  } else {
    copy_bytes(bytes, room());
    add(header, traffic);
  }
}

void ChunkSender::send() {
  if (headers_.empty()) return;
  const ByteCount traffic = std::exchange(gathered_, {});
  send({std::exchange(headers_, {}), std::exchange(buffer_, {}).first(traffic.wire)}, traffic);
}

void ChunkSender::send(const Batch& batch, const ByteCount& traffic) {
  const Meter::During waiting(Meter::Phase::receiver);
  if (admit_(traffic)) stream_->send(batch, wait_);
}

void ChunkSender::send_file(const std::vector<ChunkHeader>& headers, int file,
                            std::uint64_t offset) {
  const Meter::During waiting(Meter::Phase::receiver);
  if (!admit_(ByteCount::uncompressed(payload_bytes(headers)))) return;
  // The call may be stuck on the disk, so it has to show that it is not.
  const auto watched = wait_.watchdog.may_use_disk(Meter::Phase::receiver);
  const WaitLimits beating{wait_.silence, wait_.watchdog, [&] { wait_.watchdog.heartbeat(); }};
  beating.check();
  stream_->send_file(headers, file, offset, beating);
}

void ChunkSender::flush() {
  send();
  stream_->flush(wait_);
}

}  // namespace weightcast
