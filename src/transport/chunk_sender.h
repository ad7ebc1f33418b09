#pragma once

#include "plan/compression_governor.h"
#include "transport/transports.h"

namespace weightcast {

// The sending end of one stream, for a member and an agent alike. It agrees on a transport with the
// receiver, gathers chunks into batches, and says which of them to compress. Its calls block, and
// throw as a BatchSender's do.
class ChunkSender {
 public:
  // Called with the size of each batch before it is sent. It may wait, and false drops the batch.
  using Admit = std::function<bool(const ByteCount&)>;

  // All but `admit` must outlive this.
  ChunkSender(Transports& transports, const Channel& channel, const msg::OpenStream& request,
              const WaitLimits& wait, Admit admit);

  // For what is added next, by the thread's Meter. See CompressionGovernor.
  Coding next_coding(Headroom receiver, bool came_plain = false);

  // Where the next chunk can be put, so that add() need not copy it.
  std::span<char> room();
  // The chunk's bytes are at the start of room().
  void add(const ChunkHeader& header, const ByteCount& traffic);
  // They are elsewhere, and only borrowed. This sends batches as they fill up.
  void add(const ChunkHeader& header, const ByteCount& traffic, std::span<const char> bytes);
  [[nodiscard]] const ByteCount& gathered() const { return gathered_; }
  // Ends the batch.
  void send();

  // Chunks that lie back to back in an open file, without a copy in this process.
  [[nodiscard]] bool sends_files() const { return stream_->sends_files(); }
  void send_file(const std::vector<ChunkHeader>& headers, int file, std::uint64_t offset);

  // Call it before any other wait, and before using the channel.
  void flush();
  // See BatchSender.
  bool claim(const Message& message) { return stream_->claim(message, wait_); }
  [[nodiscard]] std::uint32_t batch_bytes() const { return batch_bytes_; }

 private:
  void send(const Batch& batch, const ByteCount& traffic);

  const WaitLimits& wait_;
  Admit admit_;
  std::uint32_t batch_bytes_;
  std::size_t most_chunks_;
  std::unique_ptr<BatchSender> stream_;
  std::span<char> buffer_;  // lent by the stream, while a batch is being gathered
  std::vector<ChunkHeader> headers_;
  ByteCount gathered_;
  CompressionGovernor governor_;
};

}  // namespace weightcast
