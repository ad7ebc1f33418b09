#include "world.h"

#include <fmt/core.h>

#include "base/codec.h"
#include "base/fail.h"

namespace weightcast::sim {
namespace {

constexpr Seconds kRetransmission{0.2};

// With a field that this release does not know, or as a kind of message that it does not know.
Frame from_later_release(const Frame& frame, bool unknown_kind) {
  constexpr std::size_t kHashBytes = 8;
  Encoder body;
  if (unknown_kind) {
    body.put(0U);
    body.put(9000U);
  } else {
    body.put_raw(std::string_view(*frame).substr(kFrameHeaderBytes,
                                                 frame->size() - kFrameHeaderBytes - kHashBytes));
  }
  body.put((900U << 3U) | 2U);
  body.put("news");
  const std::string bytes = body.take();
  Encoder whole;
  whole.put_fixed(0, kFrameHeaderBytes);
  whole.put_raw(bytes);
  whole.put_fixed(stable_hash(bytes), kHashBytes);
  return std::make_shared<const std::string>(whole.take());
}

// One direction. An empty frame is a keep-alive, and null is the end.
struct Pipe {
  std::deque<Frame> frames;
  Task on_readable;
  bool is_scheduled = false;
};

class FakeConnection final : public Connection {
 public:
  FakeConnection(Process& self, Rank peer, std::shared_ptr<Pipe> in, std::shared_ptr<Pipe> out,
                 Seconds silence_limit, bool is_counted)
      : self_(self.shared_from_this()),
        peer_(peer),
        in_(std::move(in)),
        out_(std::move(out)),
        silence_limit_(silence_limit),
        is_counted_(is_counted),
        beats_(self),
        reader_(self) {
    in_->on_readable = [this] { read_soon(world_.latency()); };
    const Seconds beat = std::min(Seconds(1), silence_limit / 4);
    beats_.every(beat, [this, beat] {
      if (handlers_.on_lost) silence_ += beat;
      if (handlers_.on_lost && silence_ > silence_limit_) {
        lose(make_error(ErrorCode::network,
                        fmt::format("nothing was heard for {:g} s", silence_limit_.count()), ""));
      } else {
        push(std::make_shared<const std::string>());
      }
    });
  }
  ~FakeConnection() override { drop(); }

  void start(Handlers handlers) override {
    handlers_ = std::move(handlers);
    read_soon({});
  }

  void write(Frame frame) override {
    if (is_counted_) {
      ++world_.counted.messages;
      world_.counted.bytes += frame->size();
    }
    if (world_.has_later_release && world_.chance(0.1)) push(from_later_release(frame, true));
    push(world_.has_later_release ? from_later_release(frame, false) : std::move(frame));
  }

  void drop() override {
    push(nullptr);
    out_.reset();
    in_->on_readable = nullptr;
    beats_.cancel();
    reader_.cancel();
  }

  [[nodiscard]] Clock::time_point last_heard() const override { return last_heard_; }

 private:
  void push(Frame frame) {
    if (!out_) return;
    out_->frames.push_back(std::move(frame));
    if (out_->on_readable) out_->on_readable();
  }

  void read_soon(Seconds delay) {
    if (!out_ || !handlers_.on_lost || in_->frames.empty() ||
        std::exchange(in_->is_scheduled, true))
      return;
    reader_.after(delay, [this] { read(); });
  }

  void read() {
    in_->is_scheduled = false;
    if (!world_.reaches(peer_, self_->rank)) {
      read_soon(kRetransmission);
      return;
    }
    const Frame frame = std::move(in_->frames.front());
    in_->frames.pop_front();
    if (!frame) {
      lose(make_error(ErrorCode::network, "the connection was closed", ""));
      return;
    }
    silence_ = {};
    last_heard_ = world_.now();
    read_soon({});
    if (frame->empty()) return;
    const std::weak_ptr<void> alive = alive_;
    try {
      const auto on_message = handlers_.on_message;
      if (auto envelope = decode_envelope(std::string_view(*frame).substr(kFrameHeaderBytes)))
        on_message(std::move(*envelope));
    } catch (const Failure& failure) {
      if (!alive.expired()) lose(failure.error());
    }
  }

  void lose(const Error& error) {
    drop();
    if (const auto on_lost = std::exchange(handlers_, {}).on_lost) on_lost(error);
  }

  std::shared_ptr<Process> self_;
  World& world_ = self_->world;
  Rank peer_;
  std::shared_ptr<Pipe> in_;
  std::shared_ptr<Pipe> out_;  // null once closed
  Seconds silence_limit_;
  bool is_counted_;
  Seconds silence_{};
  Clock::time_point last_heard_ = world_.now();
  Handlers handlers_;
  Timer beats_;
  Timer reader_;
  std::shared_ptr<void> alive_ = std::make_shared<int>();
};

}  // namespace

Clock::time_point Process::now() const { return world.now(); }

void Process::run_after(Seconds delay, Task task) {
  world.after(delay, [self = shared_from_this(), task = std::move(task)]() mutable {
    if (!self->alive) return;
    if (self->frozen) {
      self->while_frozen_.push_back(std::move(task));
      return;
    }
    task();
    if (self->alive && self->after_step) self->after_step();
  });
}

std::shared_ptr<void> Process::schedule(Seconds delay, Task task) {
  auto handle = std::make_shared<int>();
  run_after(delay, [weak = std::weak_ptr(handle), task = std::move(task)] {
    if (!weak.expired()) task();
  });
  return handle;
}

void Process::run_blocking(Task job) {
  run_after(world.latency(), [this, job = std::move(job)]() mutable {
    disk_stuck ? while_stuck_.push_back(std::move(job)) : job();
  });
}

void Process::thaw() {
  frozen = false;
  for (Task& task : std::exchange(while_frozen_, {})) post(std::move(task));
}

void Process::release_disk() {
  disk_stuck = false;
  for (Task& job : std::exchange(while_stuck_, {})) run_blocking(std::move(job));
}

bool World::step() {
  if (events_.empty()) return false;
  now_ = events_.top().at;
  const Task task = std::move(events_.top().task);
  events_.pop();
  task();
  return true;
}

World::Ends World::connect(Process& from, Process& to, Seconds silence_limit, bool is_counted) {
  const auto there = std::make_shared<Pipe>();
  const auto back = std::make_shared<Pipe>();
  return {std::make_unique<FakeConnection>(from, to.rank, back, there, silence_limit, is_counted),
          std::make_unique<FakeConnection>(to, from.rank, there, back, silence_limit, is_counted)};
}

}  // namespace weightcast::sim
