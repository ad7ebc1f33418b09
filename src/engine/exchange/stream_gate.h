#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "core/gauge.h"
#include "core/layout.h"
#include "transport/transport.h"

namespace weightcast {

// How the loop steers the thread that drives one half of a stream. Thread-safe.
class StreamGate {
 public:
  // From the loop. Closing also interrupts the stream.
  void attach(const std::shared_ptr<StreamHalf>& stream);
  void push(const ChunkList& chunks);
  void close();
  // What has passed since the last call. The peer is left for the caller to fill in.
  Flow take_flow();

  // From the stream's thread. The waits end at once when the gate is closed.

  // Waits for chunks to send, and takes as many as fit one batch. Empty if closed.
  ChunkList pop_batch(const Layout& layout);
  // False if closed.
  bool wait_until(Clock::time_point time);
  void count(std::uint64_t bytes, Seconds on_disk);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<ChunkId> queue_;
  std::weak_ptr<StreamHalf> stream_;  // its thread owns it, so the socket closes when that ends
  Flow flow_;
  bool closed_ = false;
};

}  // namespace weightcast
