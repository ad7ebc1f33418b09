#include "dataplane/stream_gate.h"

#include <utility>

#include "core/limits.h"

namespace weightcast {

std::shared_ptr<const Channel> StreamGate::attach(Socket socket, Seconds peer_timeout) {
  constexpr Seconds kIdleWakeUp{0.25};
  auto channel = std::make_shared<const Channel>(std::move(socket), kIdleWakeUp);
  channel->probe_when_idle(peer_timeout);
  channels_.push_back(channel);
  return channel;
}

void StreamGate::push(const Shipment& shipment) {
  if (shipment.chunks.empty()) return;
  {
    const std::scoped_lock lock(mutex_);
    queue_.push(shipment);
  }
  changed_.notify_all();
}

void StreamGate::close(void (Channel::*interrupt)() const) {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const auto& weak : channels_) {
    if (const auto channel = weak.lock()) ((*channel).*interrupt)();
  }
  changed_.notify_all();
}

Flow StreamGate::take_flow() {
  const std::scoped_lock lock(mutex_);
  // A link is not slow while it is trying a fabric.
  flow_.strained = !queue_.empty() && (flowing_ || channels_.empty());
  flow_.on_disk /= static_cast<double>(std::max<std::size_t>(channels_.size(), 1));
  return std::exchange(flow_, {});
}

bool StreamGate::take_saturation() {
  constexpr double kBusy = 0.7;
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  const Seconds span = now - std::exchange(running_since_, now);
  return std::exchange(running_, {}) > kBusy * span * static_cast<double>(channels_.size());
}

std::vector<PathStats> StreamGate::paths() const {
  std::vector<PathStats> paths;
  for (const auto& weak : channels_) {
    if (const auto channel = weak.lock()) paths.push_back(path_stats(channel->fd()));
  }
  return paths;
}

std::optional<Headroom> StreamGate::take_headroom() {
  const std::scoped_lock lock(mutex_);
  const Meter::Sleep sleep = std::exchange(sleep_, {});
  if (sleep.span == Seconds(0)) return std::nullopt;
  return headroom_of(sleep.on_links, sleep.span);
}

void StreamGate::count(const Meter::Sleep& sleep) {
  const std::scoped_lock lock(mutex_);
  sleep_ += sleep;
}

void StreamGate::count(const ByteCount& traffic, Seconds on_disk) {
  const std::scoped_lock lock(mutex_);
  flow_.bytes += traffic.wire;
  flow_.saved += std::max(traffic.plain + traffic.reused, traffic.wire) - traffic.wire;
  flow_.on_disk += on_disk;
  running_ += Meter::take_running_time();
}

Shipment StreamGate::pop_batch(const Layout& layout, const std::function<void()>& before_waiting) {
  std::unique_lock lock(mutex_);
  flowing_ = true;
  if (queue_.empty()) {
    lock.unlock();
    before_waiting();
    lock.lock();
  }
  changed_.wait(lock, [&] { return closed_ || !queue_.empty(); });
  return closed_ ? Shipment{} : queue_.pop(layout, limits::kChunksPerBatch);
}

bool StreamGate::wait_until(Clock::time_point time) {
  std::unique_lock lock(mutex_);
  if (time > Clock::now()) changed_.wait_until(lock, time, [&] { return closed_; });
  return !closed_;
}

}  // namespace weightcast
