#include "transport/tcp/tcp_stream.h"

#include "transport/tcp/congestion.h"

namespace weightcast {
namespace {

class TcpSender final : public BatchSender {
 public:
  TcpSender(const Channel& channel, std::uint32_t batch_bytes, TransportStats& stats)
      : channel_(channel), batch_bytes_(batch_bytes), stats_(stats) {
    choose_congestion_control(channel.fd());
  }

  std::span<char> lend(const WaitLimits& /*wait*/) override {
    buffer_.resize(batch_bytes_);
    return buffer_;
  }

  void send(const Batch& batch, const WaitLimits& wait) override {
    // Counted first, because the receiver may finish the job before this thread runs again.
    stats_.tcp += batch.payload.size();
    channel_.send(msg::Chunks{batch.headers}, wait, !batch.payload.empty());
    channel_.write(batch.payload, wait);
  }

  [[nodiscard]] bool sends_files() const override { return !channel_.is_encrypted(); }

  void send_file(const std::vector<ChunkHeader>& headers, int file, std::uint64_t offset,
                 const WaitLimits& wait) override {
    const std::size_t bytes = payload_bytes(headers);
    stats_.tcp += bytes;
    channel_.send(msg::Chunks{headers}, wait, true);
    channel_.write_file(file, offset, bytes, wait);
  }

  void flush(const WaitLimits& /*wait*/) override {}

 private:
  const Channel& channel_;
  std::uint32_t batch_bytes_;
  TransportStats& stats_;
  std::vector<char> buffer_;
};

class TcpReceiver final : public BatchReceiver {
 public:
  TcpReceiver(const Channel& channel, std::uint32_t batch_bytes, TransportStats& stats)
      : channel_(channel), stats_(stats), buffer_(batch_bytes) {}

  std::variant<Batch, Message> receive(const WaitLimits& wait) override {
    while (true) {
      Message message = channel_.receive(kStreamMessageBytes, wait);
      auto* chunks = std::get_if<msg::Chunks>(&message);
      if (chunks == nullptr) return message;
      if (chunks->in_pool) continue;
      const auto payload = std::span(buffer_).first(checked_payload_bytes(*chunks, buffer_.size()));
      channel_.read(payload, wait);
      stats_.tcp += payload.size();
      return Batch{std::move(chunks->headers), payload};
    }
  }

 private:
  const Channel& channel_;
  TransportStats& stats_;
  std::vector<char> buffer_;
};

}  // namespace

std::unique_ptr<BatchSender> make_tcp_sender(const Channel& channel, std::uint32_t batch_bytes,
                                             TransportStats& stats) {
  return std::make_unique<TcpSender>(channel, batch_bytes, stats);
}

std::unique_ptr<BatchReceiver> make_tcp_receiver(const Channel& channel, std::uint32_t batch_bytes,
                                                 TransportStats& stats) {
  return std::make_unique<TcpReceiver>(channel, batch_bytes, stats);
}

}  // namespace weightcast
