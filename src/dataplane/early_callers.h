#pragma once

#include <list>

#include "dataplane/socket_links.h"

namespace weightcast {

// Connections for transfers of which this node has not heard yet. A receiver may get its duties a
// moment before its upstream does.
class EarlyCallers {
 public:
  explicit EarlyCallers(Scheduler& loop) : expiry_(loop) {}

  void keep(const Introduction& caller, Socket socket) {
    constexpr std::size_t kMost = 64;
    if (waiting_.empty()) expiry_.after(Seconds(1), [this] { waiting_.clear(); });
    if (waiting_.size() < kMost) waiting_.emplace_back(caller, std::move(socket));
  }

  void hand_over(SocketLinks& links, const std::function<bool(const Introduction&)>& is_for_them) {
    for (auto& [caller, socket] : std::exchange(waiting_, {})) {
      if (is_for_them(caller)) {
        links.accept(caller, std::move(socket));
      } else {
        waiting_.emplace_back(caller, std::move(socket));
      }
    }
  }

 private:
  std::list<std::pair<Introduction, Socket>> waiting_;
  Timer expiry_;
};

}  // namespace weightcast
