#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "coordinator/broadcaster.h"
#include "wire/connection.h"

namespace weightcast {

// What a member knows when it becomes the coordinator of a group that has formed.
struct Takeover {
  Rank former = 0;
  std::optional<std::string> closed;  // why its connection to that one ended, if it has
  std::set<Rank> refusing;            // whose hosts say that nobody listens
  bool alone = false;                 // nobody has answered, and nobody is to be waited for
};

// The coordinator's connections to the members, its own included. Rank 0's admits each caller, and
// welcomes them all when the last has come. A successor's expects the members to rejoin. From then
// on it tells its owner, and all members, who is lost and who comes back.
class MembershipServer : Pinned {
 public:
  struct Handlers {
    std::function<void(Rank, const Envelope&)> on_message;
    std::function<void(Rank)> on_joined;
    std::function<void(const msg::Rejoin&)> on_rejoined;
    // Only once the group has formed. `may_return`: it was killed, and someone else may restart it.
    std::function<void(Rank, const Error&, bool may_return)> on_lost;
    // The transfer that a latecomer could still take part in, or 0.
    std::function<TransferId()> running_transfer;
  };

  MembershipServer(const Context& context, Handlers handlers, std::optional<Takeover> takeover);
  ~MembershipServer();

  void accept(std::unique_ptr<Connection> connection);
  // One that has already sent its Join or Rejoin.
  void accept(std::unique_ptr<Connection> connection, const Message& first);
  // A member that was to rejoin has refused every call for so long.
  void on_refusing(Rank rank, Seconds span);
  // A connection was refused, which may explain a member that never comes.
  void note_refusal(const Error& error);
  // This rank's process has ended. While the group is forming, it is no longer waited for.
  void give_up_on(Rank rank, const Error& error);
  // It counts as lost from now on.
  void remove(Rank rank, const Error& error);
  // Ends the group, and tells every member why.
  void disband(const Error& error);
  // Its last word to all, before it is destroyed.
  void send_to_all(const Message& message);

  [[nodiscard]] bool formed() const { return formed_; }
  // By name, the members that are not connected: those that once were, or those that never were.
  [[nodiscard]] std::vector<std::string> missing(bool once_present) const;
  // Both kinds.
  [[nodiscard]] std::vector<std::string> missing() const;
  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] bool is_present(Rank rank) const { return slots_[rank].connection != nullptr; }
  // Those that have yet to rejoin after a takeover.
  [[nodiscard]] const std::set<Rank>& expected() const { return expected_; }
  [[nodiscard]] const std::optional<Takeover>& takeover() const { return takeover_; }
  // Those that are lost, if they may come back as new processes that do not know where to call.
  [[nodiscard]] std::vector<Rank> sought() const;
  [[nodiscard]] Seconds silence_of(Rank rank) const;
  // Does nothing if the member is gone.
  void send(Rank rank, Frame frame);
  Broadcaster& broadcaster() { return broadcaster_; }
  [[nodiscard]] std::vector<Rank> present() const;
  // Those that are no longer in the group.
  [[nodiscard]] std::vector<Absence> absences() const;

 private:
  struct Slot {
    std::unique_ptr<Connection> connection;
    std::optional<Error> absence;
    bool never_started = false;
    TransferId awaited_in = 0;
  };
  struct Caller;
  using Callers = std::list<Caller>;

  void on_first_message(Callers::iterator caller, const Message& message);
  void on_rejoin(Callers::iterator caller, const msg::Rejoin& rejoin);
  void on_join(Callers::iterator caller, const msg::Join& join);
  void resolve_duplicate(Callers::iterator caller, const msg::Join& join);
  void admit(Callers::iterator caller, const msg::Join& join);
  void seat(Rank rank, std::unique_ptr<Connection> connection, Peer peer);
  void send_roster_news(Rank rank);
  void refuse(Callers::iterator caller, const Error& error);
  void on_message(Rank rank, const Envelope& envelope);
  void on_farewell(Rank rank, const msg::Farewell& farewell);
  void mark_absent(Rank rank, const Error& error, bool may_return);
  void give_up_on_expected(Rank rank, const std::string& how, bool may_return);
  void give_up_on_all_expected();
  void form_if_complete();
  void form(const Error& why_absent);
  [[nodiscard]] Error who_is_missing(const Error& timeout) const;

  const Context& context_;
  Handlers handlers_;
  Callers callers_;
  std::vector<Slot> slots_;  // by rank
  Roster roster_;
  Broadcaster broadcaster_;
  std::size_t present_ = 0;
  std::size_t never_started_ = 0;
  std::uint64_t group_;
  bool formed_ = false;
  std::optional<Error> disbanded_;
  std::optional<Error> last_refusal_;
  std::optional<Takeover> takeover_;
  Clock::time_point began_ = context_.loop.now();
  std::set<Rank> expected_;
  Seconds expected_for_{};  // counted in ticks, so that a stall of this process does not count
  Timer expecting_;
  std::set<Rank> unannounced_;  // absences
  Timer announcing_;
};

}  // namespace weightcast
