#pragma once

#include "coordinator/coordinator.h"
#include "member/broadcast_receiver.h"
#include "member/election.h"
#include "member/transfer_session.h"
#include "wire/opening.h"

namespace weightcast {

// What a member has to tell its user. Every request gets an answer: Formed or an Error after
// start(), Released or an Error after enter_barrier(), and a Report after begin().
struct Formed {};
struct Released {
  std::vector<std::string> entries;  // by rank
};
using Answer = std::variant<Formed, Released, Report, Error>;

// What a GroupMember needs of the outside. engine/member_host.h does it with sockets, and the
// simulator with fakes.
class Platform : public Interface {
 public:
  // Tries after `pause`, and goes on until it calls the member's on_connected() or on_refused(). It
  // tries `referred` first, and otherwise rank 0, and any other member that it can find.
  virtual void call_coordinator(Seconds pause, const std::optional<Contact>& referred) = 0;
  virtual void stop_calling() = 0;
  // Both ends of a connection within this process.
  virtual std::pair<std::unique_ptr<Connection>, std::unique_ptr<Connection>> connect_to_self() = 0;
  // While it is trying: why rank 0 has not been reached yet, with the remedy.
  [[nodiscard]] virtual std::optional<Error> trouble() const = 0;
  // As DialPeer, for Purpose::relay or Purpose::claim.
  virtual std::shared_ptr<void> dial(Purpose purpose, Rank rank, const Contact& contact,
                                     OnDialed done) = 0;

  virtual void on_answer(Answer answer) = 0;
  virtual void on_progress(const Progress& progress) = 0;
  // On the coordinator: a member has joined, or is lost.
  virtual void on_presence(Rank rank, Health health) = 0;
  // On every member: that one is gone, or this one has lost its connection to it.
  virtual void on_absent(Rank rank) = 0;
  // The member is out of its group.
  virtual void on_left() = 0;
};

// One member's state machine for as long as it is in a group: its connection to the coordinator,
// and the transfer that it is in. While it is the coordinator, it also runs the Coordinator.
class GroupMember : Pinned {
 public:
  enum class Phase : std::uint8_t { joining, idle, transfer, barrier, left };

  // Both must outlive this.
  GroupMember(Context& context, Platform& platform);

  // From the user.
  void start();
  void begin(Transfer transfer, const TransferSession::OpenIo& open_io);
  void enter_barrier(std::string entry);
  // Stops the transfer, or the forming, on every member.
  void cancel(const Error& error);
  // Leaves the group for good. The others learn why.
  void leave(const Error& error);

  // From the platform.
  void on_connected(std::unique_ptr<Connection> connection);
  void on_refused(const Error& error) { mark_left(on_host(error, context_.self.host)); }
  // Whether it has an answer for a caller that wants to join.
  [[nodiscard]] bool takes_joiners() const;
  // For Purpose::join, Purpose::relay or Purpose::claim.
  void accept(Purpose purpose, Rank caller, std::unique_ptr<Connection> connection);
  // Null unless it coordinates.
  [[nodiscard]] Coordinator* coordinator() const { return coordinator_.get(); }
  // Null between transfers.
  [[nodiscard]] TransferSession* session() const { return session_.get(); }

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] MemberStatus describe() const;

 private:
  void send(TransferId transfer, const Message& message) const;
  void use_connection(std::unique_ptr<Connection> connection);
  void call_coordinator(Seconds pause, const std::optional<Contact>& referred = std::nullopt);
  void on_message(const Envelope& envelope);
  void on(const msg::Welcome& welcome);
  void on(const msg::Referral& referral);
  void on(const msg::Returned& returned);
  void on(const msg::Left& left);
  void on(const msg::Farewell& farewell) { mark_left(farewell.error); }
  void on(const msg::Warning& warning) const { context_.log(LogLevel::warning, warning.text); }
  void on(const msg::BarrierRelease& release);
  void on(const msg::Pulse& pulse) { election_.on_pulse(pulse); }
  void on(const msg::Moved& moved);
  void on(const msg::Over& over);
  void on(const msg::Claim& /*repeated*/) {}
  void on(const msg::Rejoin& crossed);
  void on(const msg::Join& /*crossed*/) { on(msg::Rejoin{}); }
  void on_transfer_message(const Envelope& envelope);

  void coordinate(std::optional<Takeover> takeover);
  void on_coordinator_lost(const Error& error);
  void follow(std::unique_ptr<Connection> connection, Epoch epoch);
  void take_over(Epoch epoch, Takeover takeover);
  void leave_coordinator(Epoch for_epoch);
  void rejoin(std::unique_ptr<Connection> connection);

  void open_session();
  [[nodiscard]] Error missed_call_error() const;
  void on_transfer_ended(Report report);
  void stop_forming(const Error& error, bool would_stay = false);
  // This member is out of the group.
  void mark_left(const Error& error);

  Context& context_;
  Platform& platform_;
  Phase phase_ = Phase::joining;
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<Connection> to_coordinator_;
  // Kept until it ends, so that a coordinator which is cut off learns that it has been replaced.
  std::unique_ptr<Connection> to_former_;
  BroadcastReceiver broadcasts_;
  Election election_;
  std::optional<std::pair<Transfer, TransferSession::OpenIo>> call_;  // the session's
  std::optional<Error> cancellation_;                                 // of that call
  std::uint64_t sessions_ = 0;
  std::unique_ptr<TransferSession> session_;
  TransferId transfers_ = 0;
  TransferId over_ = 0;                  // the last that is known to have ended
  TransferId unchecked_ = 0;             // that it joined during, until it has been let in
  std::map<TransferId, Report> missed_;  // transfers that ended before they began here
  std::vector<std::uint64_t> operations_ =
      std::vector<std::uint64_t>(static_cast<std::size_t>(Operation::pull) + 1);  // by Operation
  std::optional<Error> leaving_;  // why it has left, or why it will once its transfer has stopped
  std::optional<Error> loss_;     // of the coordinator, while it has none
  Timer deadline_;
  Scope scope_;
};

}  // namespace weightcast
