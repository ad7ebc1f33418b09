#include "transport/tcp/tcp_stream.h"

#include "transport/tcp/congestion.h"

namespace weightcast {
namespace {

class TcpSender final : public BatchSender {
 public:
  TcpSender(const Channel& channel, std::uint32_t batch_bytes, Ledger& ledger)
      : channel_(channel), batch_bytes_(batch_bytes), ledger_(ledger) {
    avoid_bbr_nearby(channel.fd());
  }

  std::span<char> lend(const Patience& /*patience*/) override {
    buffer_.resize(batch_bytes_);
    return buffer_;
  }

  void send(const Batch& batch, const Patience& patience) override {
    // Counted first, because the receiver may finish the job before this thread runs again.
    ledger_.tcp += batch.payload.size();
    channel_.send(msg::Chunks{batch.headers}, patience, !batch.payload.empty());
    channel_.write(batch.payload, patience);
  }

  [[nodiscard]] bool sends_files() const override { return !channel_.is_encrypted(); }

  void send_file(const std::vector<ChunkHeader>& headers, int file, std::uint64_t offset,
                 const Patience& patience) override {
    const std::size_t bytes = payload_bytes(headers);
    ledger_.tcp += bytes;
    channel_.send(msg::Chunks{headers}, patience, true);
    channel_.write_file(file, offset, bytes, patience);
  }

  void flush(const Patience& /*patience*/) override {}

 private:
  const Channel& channel_;
  std::uint32_t batch_bytes_;
  Ledger& ledger_;
  std::vector<char> buffer_;
};

class TcpReceiver final : public BatchReceiver {
 public:
  TcpReceiver(const Channel& channel, std::uint32_t batch_bytes, Ledger& ledger)
      : channel_(channel), ledger_(ledger), buffer_(batch_bytes) {}

  std::variant<Batch, Message> receive(const Patience& patience) override {
    while (true) {
      Message message = channel_.receive(kStreamMessageBytes, patience);
      auto* chunks = std::get_if<msg::Chunks>(&message);
      if (chunks == nullptr) return message;
      if (chunks->in_pool) continue;
      const auto payload = std::span(buffer_).first(checked_payload_bytes(*chunks, buffer_.size()));
      channel_.read(payload, patience);
      ledger_.tcp += payload.size();
      return Batch{std::move(chunks->headers), payload};
    }
  }

 private:
  const Channel& channel_;
  Ledger& ledger_;
  std::vector<char> buffer_;
};

}  // namespace

std::unique_ptr<BatchSender> make_tcp_sender(const Channel& channel, std::uint32_t batch_bytes,
                                             Ledger& ledger) {
  return std::make_unique<TcpSender>(channel, batch_bytes, ledger);
}

std::unique_ptr<BatchReceiver> make_tcp_receiver(const Channel& channel, std::uint32_t batch_bytes,
                                                 Ledger& ledger) {
  return std::make_unique<TcpReceiver>(channel, batch_bytes, ledger);
}

}  // namespace weightcast
