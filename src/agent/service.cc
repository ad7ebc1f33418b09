#include "agent/service.h"

#include "weightcast/text.h"

namespace weightcast {

std::shared_ptr<CachePull> RecentPulls::find(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  const auto found = pulls_.find(call);
  if (found == pulls_.end()) return nullptr;
  found->second.was_idle = false;
  return found->second.pull;
}

std::shared_ptr<CachePull> RecentPulls::add(std::uint64_t call, std::shared_ptr<CachePull> pull) {
  const std::scoped_lock lock(mutex_);
  return pulls_.try_emplace(call, std::move(pull)).first->second.pull;
}

void RecentPulls::expire() {
  const std::scoped_lock lock(mutex_);
  for (auto item = pulls_.begin(); item != pulls_.end();) {
    const bool is_idle = item->second.pull.use_count() == 1;
    item = std::exchange(item->second.was_idle, is_idle) && is_idle ? pulls_.erase(item)
                                                                    : std::next(item);
  }
}

AgentService::AgentService(const AgentOptions& options)
    : exports(options.exports),
      open(options.no_auth),
      peer_timeout(options.peer_timeout),
      transports({.transport = options.tls ? Transport::tcp : options.transport,
                  .rdma_devices = options.rdma_devices,
                  .compress = options.compress}),
      on_log_(options.on_log) {
  if (!options.cache.empty())
    cache = std::make_unique<ClusterCache>(options,
                                           std::bind_front(&AgentService::log_sparingly, this));
}

void AgentService::log(LogLevel level, const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (on_log_) on_log_(level, printable(text));
}

void AgentService::log_sparingly(LogLevel level, const std::string& text) {
  constexpr std::size_t kMostInAMinute = 60;
  bool is_news = false;
  {
    const std::scoped_lock lock(mutex_);
    if (Clock::now() - said_since_ > std::chrono::minutes(1)) {
      said_.clear();
      said_since_ = Clock::now();
    }
    is_news = said_.size() < kMostInAMinute && said_.insert(text).second;
  }
  log(is_news ? level : LogLevel::debug, text);
}

void AgentService::log_refusal(const std::string& caller, std::string_view why) {
  log_sparingly(LogLevel::warning, fmt::format("a request from {} was refused: {}", caller, why));
}

void AgentService::stop() {
  watchdog.stop();
  const std::scoped_lock lock(mutex_);
  on_log_ = nullptr;
}

}  // namespace weightcast
