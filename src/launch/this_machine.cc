#include "launch/this_machine.h"

#include <algorithm>
#include <set>

#include "base/clock.h"
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/threads.h"
#include "launch/host_list.h"
#include "net/addresses.h"

namespace weightcast {
namespace {

// Which hosts resolve to an address of this machine.
std::vector<bool> resolve_to_us(const std::vector<std::string>& hosts) {
  static constexpr std::size_t kAtOnce = 32;
  std::set<std::string> ours{"127.0.0.1", "127.0.1.1", "::1"};
  for (const InterfaceAddress& address : local_addresses({})) ours.insert(address.ip);
  const auto is_us = std::make_shared<std::vector<std::atomic<bool>>>(hosts.size());
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  const auto look_up = [=](std::uint64_t index, std::vector<char>& /*buffer*/) {
    try {
      if (Clock::now() > deadline) return;
      for (const std::string& ip : resolve_host(std::string(without_user(hosts[index]))))
        if (ours.contains(ip)) (*is_us)[index] = true;
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): ssh may know it as an alias
    }
  };
  auto done = start_detached(
      [look_up, count = hosts.size()] { in_parallel(std::min(count, kAtOnce), count, look_up); });
  if (done.wait_until(deadline) == std::future_status::ready) done.get();
  return {is_us->begin(), is_us->end()};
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
