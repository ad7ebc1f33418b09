#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "engine/inbox.h"
#include "engine/usage.h"
#include "launch/launched_members.h"
#include "net/event_loop.h"

namespace weightcast {

class MemberHost;
struct PullConfig;

// A membership as the user's thread sees it: blocking calls over the GroupMember, which runs on the
// loop. One thread at a time may use it.
class BlockingClient : Pinned {
 public:
  // When a blocking call should give up. It is asked every few milliseconds.
  struct Limits {
    static Limits of(const Cancellation& cancellation, std::optional<Seconds> timeout);
    // For work outside the group's calls. Throws Failure once it is time to give up.
    void check() const;

    std::function<Cancellation::Request()> request;
    std::optional<Seconds> timeout;
    Clock::time_point since = Clock::now();
  };

  BlockingClient(Membership membership, GroupOptions options);
  ~BlockingClient();

  [[nodiscard]] const Membership& membership() const { return membership_; }
  [[nodiscard]] const GroupOptions& options() const { return options_; }
  [[nodiscard]] bool in_group() const { return !inbox_.parted; }
  [[nodiscard]] bool has_lost_a_member() const { return inbox_.lost_a_member; }
  [[nodiscard]] bool has_lost_rank_0() const { return inbox_.lost_rank_0; }

  // Throws Failure if the group does not form.
  void form(const Limits& limits);
  // A pull with no `config` gets that of its sources.
  Report run(const Transfer& transfer, const Limits& limits,
             std::shared_ptr<const PullConfig> config = nullptr);
  // The two halves of that: the members that this one has started do the same, and this one does.
  void instruct_launched(const Order& order);
  Report take_part(const Transfer& transfer, const Limits& limits,
                   std::shared_ptr<const PullConfig> config = nullptr,
                   const OpenStore& open_store = {});
  // Every member gives an entry, and gets everyone's, by rank. Throws Failure if one is lost before
  // that, or runs a transfer instead. The group has ended then.
  std::vector<std::string> barrier(std::string entry, const Limits& limits);
  // For good. The others learn why.
  void leave(const Error& why);

 private:
  // Passes on logs, progress and requests to stop until an event of another kind comes.
  Inbox::Event wait(const Limits& limits, const std::function<void(const Progress&)>& on_progress);
  void pass_on_requests(const Limits& limits);
  // What it throws cancels the call, and is thrown again when that has ended.
  void call_user(const std::function<void()>& callback);
  void tell(std::function<void(GroupMember&)> task);

  Membership membership_;
  GroupOptions options_;
  bool stop_asked_ = false;
  std::exception_ptr callback_error_;

  // Destroyed from the bottom up: the loop lets the last messages out before launched members are
  // ended.
  std::optional<LaunchedMembers> launched_;
  Inbox inbox_;
  std::unique_ptr<MemberHost> host_;  // touched only on the loop
  EventLoop loop_;
};

}  // namespace weightcast
