#pragma once

#include "coordinator/plan_builder.h"
#include "wire/catalog_pages.h"

namespace weightcast {

// Phase::recover: a coordinator that has taken over finds out whether the transfer has a plan. It
// waits a moment for the members to rejoin, and then has one that holds the manifest send it back,
// with the roles that the last coordinator had put beside it. If none holds one, no chunk has moved
// among these members, and they go through the setup again.
class Recovery {
 public:
  // `wake` is called when time alone has changed what advance() says.
  Recovery(TransferState& state, Task wake);

  void on_resume(Rank rank, const msg::Resume& resume);
  void on_lost(Rank rank);
  // False if it is not part of the plan that was asked for.
  bool on_message(Rank rank, const Message& message);
  // Every kHeartbeatPeriod.
  void tick();
  // After any of those. True once it is known whether there is a plan.
  bool advance();

  // Once, after that. The state then has each member's role as it was when the plan was made.
  std::optional<TransferPlan> take_plan();
  [[nodiscard]] const std::map<Rank, msg::Resume>& resumes() const { return resumes_; }

 private:
  void await_lull();
  [[nodiscard]] std::optional<Rank> choose_donor() const;

  TransferState& state_;
  std::map<Rank, msg::Resume> resumes_;
  Task wake_;
  Timer lull_;
  Seconds farthest_{};       // of the round trips
  bool is_settled_ = false;  // nobody has rejoined for a moment
  std::optional<Rank> donor_;
  int ticks_of_donor_ = 0;  // since its last page
  std::set<Rank> passed_over_;
  std::vector<Message> pages_;
};

}  // namespace weightcast
