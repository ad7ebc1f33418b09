#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "weightcast/report.h"
#include "wire/transport_messages.h"

namespace weightcast {

// What each transport has carried for one member, and why it was not the fastest. Thread-safe.
class TransportStats {
 public:
  // Keeps the first reason, unless that was only to be expected.
  void note(const msg::Fallback& fallback) {
    const std::scoped_lock lock(mutex_);
    if (fallback_ && (!fallback_->expected || fallback.expected)) return;
    fallback_ = fallback;
    is_news_ = true;
  }

  // The reason, if it has changed since the last call.
  std::optional<msg::Fallback> take_news() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(is_news_, false) ? fallback_ : std::nullopt;
  }

  [[nodiscard]] Carried carried() const { return {.tcp = tcp, .rdma = rdma, .nccl = nccl}; }

  std::atomic<std::uint64_t> tcp = 0;
  std::atomic<std::uint64_t> rdma = 0;
  std::atomic<std::uint64_t> nccl = 0;

 private:
  std::mutex mutex_;
  std::optional<msg::Fallback> fallback_;
  bool is_news_ = false;
};

}  // namespace weightcast
