#include "net/socket_connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "base/fail.h"
#include "core/limits.h"

namespace weightcast {
namespace {

constexpr Seconds kLongestBeat{1};
constexpr Seconds kLinger{2};

// Pending callbacks own it, so it outlives the Connection while it lingers. close() cancels
// them all, and that frees it.
class FrameStream : public std::enable_shared_from_this<FrameStream> {
 public:
  FrameStream(EventLoop& loop, Socket socket, Seconds silence_limit)
      : socket_(std::move(socket)),
        timer_(loop),
        silence_limit_(silence_limit),
        beat_(std::min(kLongestBeat, silence_limit / 4)) {}

  void keep_alive() {
    timer_.every(beat_, [self = shared_from_this()] { self->on_beat(); });
  }

  void start(Connection::Handlers handlers) {
    handlers_ = std::move(handlers);
    if (!std::exchange(reading_, true) && socket_) read_header();
  }

  void send(Frame frame) {
    if (!socket_ || write_failed_) return;
    queue_.push_back(std::move(frame));
    if (queue_.size() == 1) write_next();
  }

  // Closing a socket with unread input resets it, which can destroy our last message on its way.
  // So this sends what is queued, says that no more is coming, and reads until the peer agrees.
  void linger() {
    if (!socket_) return;
    lingering_ = true;
    start({});
    timer_.after(kLinger, [self = shared_from_this()] { self->close(); });
    if (queue_.empty()) socket_->shutdown_sending();
  }

  void close() {
    socket_.reset();
    timer_.cancel();
    queue_.clear();
  }

  [[nodiscard]] Clock::time_point last_heard() const { return last_heard_; }

 private:
  // Silence is counted in beats, so time for which this process was itself stopped does not count.
  void on_beat() {
    if (reading_) silence_ += beat_;
    if (silence_ > silence_limit_) {
      lose(fmt::format("nothing was heard for {:g} s", silence_limit_.count()));
    } else if (queue_.empty()) {
      send(keep_alive_frame());
    }
  }

  void read(std::size_t size, void (FrameStream::*then)(const std::string&)) {
    if (!socket_) return;
    socket_->read(size, size,
                  [self = shared_from_this(), then](const Socket::Trouble& trouble,
                                                    const std::string& bytes) {
                    if (trouble) {
                      self->lose(*trouble);
                      return;
                    }
                    self->silence_ = {};
                    self->last_heard_ = Clock::now();
                    try {
                      ((*self).*then)(bytes);
                    } catch (const Failure& failure) {
                      self->lose(failure.error());
                    }
                  });
  }

  void read_header() { read(kFrameHeaderBytes, &FrameStream::on_header); }

  void on_header(const std::string& header) {
    const std::size_t length = decode_frame_length(header, limits::kMessageBytes);
    length == 0 ? read_header() : read(length, &FrameStream::on_body);
  }

  void on_body(const std::string& body) {
    // A copy, because the handler may replace itself.
    if (const auto on_message = handlers_.on_message) {
      if (auto envelope = decode_envelope(body)) on_message(std::move(*envelope));
    }
    read_header();
  }

  void write_next() {
    if (!socket_) return;
    socket_->write(queue_.front(), [self = shared_from_this()](const Socket::Trouble& trouble) {
      self->queue_.pop_front();
      // The reader reports the loss, after any last words that the peer sent.
      if (trouble) {
        self->write_failed_ = true;
        self->queue_.clear();
      }
      if (!self->queue_.empty()) {
        self->write_next();
      } else if (self->lingering_ && self->socket_) {
        self->socket_->shutdown_sending();
      }
    });
  }

  void lose(std::string reason) { lose(make_error(ErrorCode::network, std::move(reason), "")); }

  void lose(const Error& error) {
    close();
    if (const auto on_lost = std::exchange(handlers_, {}).on_lost) on_lost(error);
  }

  std::optional<Socket> socket_;
  Timer timer_;
  Seconds silence_limit_;
  Seconds beat_;
  Seconds silence_{};
  Clock::time_point last_heard_ = Clock::now();
  Connection::Handlers handlers_;
  std::deque<Frame> queue_;  // the front is being written
  bool reading_ = false;
  bool write_failed_ = false;
  bool lingering_ = false;
};

class SocketConnection final : public Connection {
 public:
  explicit SocketConnection(std::shared_ptr<FrameStream> stream) : stream_(std::move(stream)) {
    stream_->keep_alive();
  }
  ~SocketConnection() override { stream_->linger(); }  // NOLINT(*-exception-escape): only OOM

  void start(Handlers handlers) override { stream_->start(std::move(handlers)); }
  void write(Frame frame) override { stream_->send(std::move(frame)); }
  void drop() override { stream_->close(); }
  [[nodiscard]] Clock::time_point last_heard() const override { return stream_->last_heard(); }

 private:
  std::shared_ptr<FrameStream> stream_;
};

}  // namespace

std::unique_ptr<Connection> make_connection(EventLoop& loop, Socket socket, Seconds silence_limit) {
  return std::make_unique<SocketConnection>(
      std::make_shared<FrameStream>(loop, std::move(socket), silence_limit));
}

}  // namespace weightcast
