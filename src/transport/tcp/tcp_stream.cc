#include "transport/tcp/tcp_stream.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "transport/tcp/congestion.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

[[noreturn]] void fail_stream(int number) {
  fail(ErrorCode::network, number == 0 ? "the connection was closed" : system_reason(number), "");
}

std::size_t payload_bytes(const std::vector<ChunkHeader>& headers) {
  std::size_t bytes = 0;
  for (const ChunkHeader& header : headers) bytes += header.length;
  return bytes;
}

class TcpSender final : public BatchSender {
 public:
  TcpSender(Fd socket, std::uint32_t batch_bytes, Seconds patience)
      : socket_(std::move(socket)), buffer_(batch_bytes) {
    avoid_bbr_nearby(socket_.get());
    const int milliseconds = static_cast<int>(std::min(patience.count(), 1e6) * 1000);
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
  }

  std::span<char> lend() override { return buffer_; }

  void send(const std::vector<ChunkHeader>& headers) override {
    const auto payload = std::span<const char>(buffer_).first(payload_bytes(headers));
    write_all(encode_batch_frame(headers), payload.empty() ? 0 : MSG_MORE);
    write_all(payload, 0);
  }

  void interrupt() override { ::shutdown(socket_.get(), SHUT_RDWR); }

 private:
  void write_all(std::span<const char> bytes, int flags) {
    while (!bytes.empty()) {
      const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
      if (sent < 0 && errno == EINTR) continue;
      if (sent < 0) fail_stream(errno);
      bytes = bytes.subspan(static_cast<std::size_t>(sent));
    }
  }

  Fd socket_;
  std::vector<char> buffer_;
};

class TcpReceiver final : public BatchReceiver {
 public:
  TcpReceiver(Fd socket, std::uint32_t batch_bytes)
      : socket_(std::move(socket)), buffer_(batch_bytes) {}

  Batch receive() override {
    std::string frame(kFrameHeaderBytes, '\0');
    read_all(frame);
    frame.resize(decode_frame_length(frame, kBatchFrameBytes));
    read_all(frame);
    Batch batch{.headers = decode_batch_headers(frame)};
    const std::size_t bytes = payload_bytes(batch.headers);
    if (bytes > buffer_.size()) fail_protocol("a batch of chunks is larger than was agreed");
    const auto payload = std::span(buffer_).first(bytes);
    read_all(payload);
    batch.payload = payload;
    return batch;
  }

  void interrupt() override { ::shutdown(socket_.get(), SHUT_RDWR); }

 private:
  void read_all(std::span<char> bytes) {
    while (!bytes.empty()) {
      const ssize_t got = ::recv(socket_.get(), bytes.data(), bytes.size(), MSG_WAITALL);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) fail_stream(got == 0 ? 0 : errno);
      bytes = bytes.subspan(static_cast<std::size_t>(got));
    }
  }

  Fd socket_;
  std::vector<char> buffer_;
};

}  // namespace

std::unique_ptr<BatchSender> make_tcp_sender(Fd socket, std::uint32_t batch_bytes,
                                             Seconds patience) {
  return std::make_unique<TcpSender>(std::move(socket), batch_bytes, patience);
}

std::unique_ptr<BatchReceiver> make_tcp_receiver(Fd socket, std::uint32_t batch_bytes) {
  return std::make_unique<TcpReceiver>(std::move(socket), batch_bytes);
}

}  // namespace weightcast
