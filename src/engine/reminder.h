#pragma once

#include <functional>
#include <string>

#include "dataplane/host_context.h"

namespace weightcast {

class MembershipServer;

// While a group forms, tells the user whom this member waits for: soon, and then ever less often.
class Reminder {
 public:
  // `membership` gives rank 0's, and null elsewhere. `trouble` says why rank 0 has not been
  // reached, and is empty once it has been, since rank 0 then tells this member who is missing.
  Reminder(const HostContext& context, std::function<MembershipServer*()> membership,
           std::function<std::string()> trouble);

 private:
  void remind(Seconds pause);
  void remind_of_members(const std::string& time_left);
  void check_own_address();

  const HostContext& context_;
  std::function<MembershipServer*()> membership_;
  std::function<std::string()> trouble_;
  Clock::time_point began_ = Clock::now();
  bool checked_address_ = false;
  Timer timer_;
  Scope scope_;
};

}  // namespace weightcast
