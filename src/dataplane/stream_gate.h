#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "base/clock.h"
#include "base/meter.h"
#include "core/layout.h"
#include "net/channel.h"
#include "plan/compression_governor.h"
#include "plan/link_stats.h"
#include "plan/send_queue.h"
#include "transport/tcp/congestion.h"

namespace weightcast {

// How the loop steers the threads that drive one end of a link, one for each stream. Thread-safe.
class StreamGate {
 public:
  // From the loop.

  // For a new stream, whose thread owns the result. Closing the gate interrupts it.
  std::shared_ptr<const Channel> attach(Socket socket, Seconds peer_timeout);
  [[nodiscard]] std::size_t streams() const { return channels_.size(); }
  void push(const Shipment& shipment);
  void close(void (Channel::*interrupt)() const = &Channel::interrupt);
  // What has passed since the last call. The peer is left for the caller to fill in.
  Flow take_flow();
  // Whether the threads have been running for most of the time since the last call.
  bool take_saturation();
  [[nodiscard]] std::vector<PathStats> paths() const;
  // Of the threads at the receiver, over what they have counted since the last call, if anything.
  std::optional<Headroom> take_headroom();

  // From a stream's thread. The waits end at once when the gate is closed.

  // Takes as many chunks to send as fit one batch. If there are none, it calls
  // `before_waiting`, and then waits for some. None if closed.
  Shipment pop_batch(const Layout& layout, const std::function<void()>& before_waiting);
  // False if closed.
  bool wait_until(Clock::time_point time);
  void count(const ByteCount& traffic, Seconds on_disk);
  void count(const Meter::Sleep& sleep);

  // At the upstream: what the receiver last said.
  std::atomic<Headroom> receiver_headroom = Headroom::ample;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  SendQueue queue_;
  std::vector<std::weak_ptr<const Channel>> channels_;  // touched only on the loop
  Flow flow_;
  Meter::Sleep sleep_;
  Seconds running_{};
  Clock::time_point running_since_ = Clock::now();
  bool flowing_ = false;  // some stream has opened
  bool closed_ = false;
};

}  // namespace weightcast
