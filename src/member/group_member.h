#pragma once

#include "coordinator/coordinator.h"
#include "member/broadcast_receiver.h"
#include "member/transfer_session.h"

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
  // Tries after `pause`, and goes on until it calls the member's on_connected() or on_refused().
  // Rank 0 connects to itself.
  virtual void call_coordinator(Seconds pause) = 0;
  // While it is trying: why rank 0 has not been reached yet, with the remedy.
  [[nodiscard]] virtual std::optional<Error> trouble() const = 0;
  // As DialPeer.
  virtual std::shared_ptr<void> dial(Rank rank, const Contact& contact,
                                     std::function<void(std::unique_ptr<Connection>)> done) = 0;

  virtual void on_answer(Answer answer) = 0;
  virtual void on_progress(const Progress& progress) = 0;
  // On rank 0: a member has joined, or is lost.
  virtual void on_presence(Rank rank, Health health) = 0;
  // The member is out of its group. No call to rank 0 is to go on.
  virtual void on_left() = 0;
};

// One member's state machine for as long as it is in a group: its connection to rank 0, and the
// transfer that it is in. On rank 0 it also runs the Coordinator.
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
  BroadcastReceiver& broadcasts() { return broadcasts_; }
  // Null except on rank 0.
  [[nodiscard]] Coordinator* coordinator() const { return coordinator_.get(); }
  // Null between transfers.
  [[nodiscard]] TransferSession* session() const { return session_.get(); }

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] MemberStatus describe() const;

 private:
  void send(TransferId transfer, const Message& message) const;
  void on_message(const Envelope& envelope);
  void on_welcome(const msg::Welcome& welcome);
  void on_coordinator_lost(const Error& error);
  void on_transfer_ended(Report report);
  void stop_forming(const Error& error, bool would_stay = false);
  // This member is out of the group.
  void mark_left(const Error& error);

  Context& context_;
  Platform& platform_;
  Phase phase_ = Phase::joining;
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<Connection> to_coordinator_;
  BroadcastReceiver broadcasts_;
  std::unique_ptr<TransferSession> session_;
  TransferId transfers_ = 0;
  std::map<TransferId, Report> missed_;  // transfers that failed before they began here
  std::vector<std::uint64_t> operations_ =
      std::vector<std::uint64_t>(static_cast<std::size_t>(Operation::pull) + 1);  // by Operation
  std::optional<Error>
      leaving_;  // why it has left, or why rank 0 will once its transfer has stopped
  Timer deadline_;
};

}  // namespace weightcast
