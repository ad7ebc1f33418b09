#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "launch/orders.h"
#include "launch/remote_program.h"
#include "net/child.h"

namespace weightcast {

// The members that rank 0 starts, through a remote shell or on this machine. A host that lacks our
// release gets a copy of the program first. Used by one thread.
class LaunchedMembers : Pinned {
 public:
  using Log = std::function<void(LogLevel, std::string_view)>;

  // `leader` is rank 0, and `contact` where it listens. Throws Failure.
  LaunchedMembers(const Membership& leader, const GroupOptions& options, const Contact& contact,
                  Log log);
  // Dismisses the members, gives them a few seconds to tidy up, and kills what is left.
  ~LaunchedMembers();

  void order(const Order& order);
  // The members whose processes have ended since the last call, each with the reason.
  std::vector<std::pair<Rank, Error>> poll();

 private:
  // A host that has the program takes one login, and one that needs a copy takes three.
  enum class Step : std::uint8_t { first_run, copying, last_run, reported };

  struct Started {
    std::string host;
    std::vector<std::string> login;  // the words before a remote command
    std::string invitation;
    Step step = Step::last_run;
    std::unique_ptr<Child> child;
    std::string why_not_copied;
  };

  void run_remotely(Started& member, Step step) const;
  // Called when its process has ended. False if it has no further step.
  bool take_next_step(Started& member) const;
  [[nodiscard]] Error why_ended(Rank rank, const Started& member, const std::string& ending) const;

  std::unique_ptr<RemoteProgram> remote_;  // null if the members are on this machine
  std::vector<Started> members_;           // from rank 1 on
  Log log_;
  bool has_ordered_ = false;
  Seconds time_to_leave_;
  Seconds peer_timeout_;
};

}  // namespace weightcast
