#include "launch/this_machine.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "launch/host_list.h"
#include "net/addresses.h"

namespace weightcast {
namespace {

// Which hosts resolve to an address of this machine.
std::vector<bool> resolve_to_us(const std::vector<std::string>& hosts) {
  struct Lookups {
    std::vector<std::string> hosts;
    std::set<std::string> ours{"127.0.0.1", "127.0.1.1", "::1"};
    std::mutex mutex;
    std::condition_variable answered;
    std::vector<bool> is_us;
    std::size_t started = 0;
    std::size_t finished = 0;

    void work() {
      std::unique_lock lock(mutex);
      while (started < hosts.size()) {
        const std::size_t index = started++;
        lock.unlock();
        std::vector<std::string> ips;
        try {
          ips = resolve_host(std::string(without_user(hosts[index])));
        } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): ssh may know it as an alias
        }
        lock.lock();
        is_us[index] = std::ranges::any_of(ips, [&](const auto& ip) { return ours.contains(ip); });
        ++finished;
        answered.notify_one();
      }
    }
  };
  const auto lookups = std::make_shared<Lookups>();
  lookups->hosts = hosts;
  lookups->is_us.resize(hosts.size());
  for (const InterfaceAddress& address : local_addresses({})) lookups->ours.insert(address.ip);

  constexpr std::size_t kAtOnce = 32;
  ThreadPool pool;
  for (std::size_t i = 0; i < std::min(hosts.size(), kAtOnce); ++i) {
    pool.run([lookups] { lookups->work(); });
  }
  std::unique_lock lock(lookups->mutex);
  lookups->answered.wait_for(lock, std::chrono::seconds(2),
                             [&] { return lookups->finished == hosts.size(); });
  lookups->started = hosts.size();
  return lookups->is_us;
}

}  // namespace

HostSplit split_off_this_machine(const std::vector<std::string>& hosts) {
  const std::string own = lower_case(local_host_name());
  const auto is_own_name = [&](const std::string& host) {
    const std::string name = lower_case(without_user(host));
    return name == own || name == split(own, '.').front() || name == "localhost";
  };
  const std::vector<bool> resolved = std::ranges::any_of(hosts, is_own_name)
                                         ? std::vector<bool>(hosts.size())
                                         : resolve_to_us(hosts);

  HostSplit result;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    // Another ssh port at our address is a container's.
    if ((!resolved[i] && !is_own_name(hosts[i])) || login_of(hosts[i]).port) {
      result.others.push_back(hosts[i]);
    } else if (!result.own_name) {
      result.own_name = without_user(hosts[i]);
    }
  }
  return result;
}

}  // namespace weightcast
