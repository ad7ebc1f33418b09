#pragma once

#include "cache/disk_cache.h"
#include "core/roster.h"
#include "net/addresses.h"

namespace weightcast {

// The addresses of an agent's --peers, looked up again while they are being asked for. It lives on
// the loop.
class PeerList : Pinned {
 public:
  // A name with no port has `port`. Throws Failure (usage).
  PeerList(Scheduler& loop, const std::vector<std::string>& names, std::uint16_t port, Log log);

  // As last found, sorted. Empty until the first lookup has ended.
  std::optional<std::vector<Contact>> contacts();

 private:
  void look_up();

  Scheduler& loop_;
  std::vector<HostPort> names_;
  Log log_;
  std::optional<std::vector<Contact>> contacts_;
  Clock::time_point next_lookup_;
  std::string last_trouble_;
  Scope scope_;
};

}  // namespace weightcast
