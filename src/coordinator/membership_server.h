#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/broadcaster.h"
#include "wire/connection.h"

namespace weightcast {

// Rank 0's connections to the members, its own included. It admits each caller, welcomes them all
// when the last has come, and from then on reports who is lost and who comes back.
class MembershipServer : Pinned {
 public:
  struct Handlers {
    std::function<void(Rank, const Envelope&)> on_message;
    std::function<void(Rank)> on_joined;
    // Only once the group has formed. `may_return`: it was killed, and someone else may restart it.
    std::function<void(Rank, const Error&, bool may_return)> on_lost;
    // The transfer that a latecomer could still take part in, or 0.
    std::function<TransferId()> running_transfer;
  };

  MembershipServer(const Context& context, Handlers handlers);
  ~MembershipServer();

  void accept(std::unique_ptr<Connection> connection);
  // A connection was refused, which may explain a member that never comes.
  void note_refusal(const Error& error);
  // This rank's process has ended. While the group is forming, it is no longer waited for.
  void give_up_on(Rank rank, const Error& error);
  // Ends the group, and tells every member why.
  void disband(const Error& error);

  [[nodiscard]] bool formed() const { return formed_; }
  // By name, the members that are not connected: those that once were, or those that never were.
  [[nodiscard]] std::vector<std::string> missing(bool once_present) const;
  // Both kinds.
  [[nodiscard]] std::vector<std::string> missing() const;
  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] Seconds silence_of(Rank rank) const;
  // Does nothing if the member is gone.
  void send(Rank rank, Frame frame);
  Broadcaster& broadcaster() { return broadcaster_; }
  [[nodiscard]] std::vector<Rank> present() const;
  // By rank, why a member is no longer in the group.
  [[nodiscard]] std::vector<std::optional<Error>> absences() const;

 private:
  struct Slot {
    std::unique_ptr<Connection> connection;
    std::optional<Error> absence;
    bool never_started = false;
  };
  struct Caller;
  using Callers = std::list<Caller>;

  void on_join(Callers::iterator caller, const msg::Join& join);
  void resolve_duplicate(Callers::iterator caller, const msg::Join& join);
  void admit(Callers::iterator caller, const msg::Join& join);
  void refuse(Callers::iterator caller, const Error& error);
  void on_message(Rank rank, const Envelope& envelope);
  void on_farewell(Rank rank, const msg::Farewell& farewell);
  void remove(Rank rank, const Error& error);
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
};

}  // namespace weightcast
