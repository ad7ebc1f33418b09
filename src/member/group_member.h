#pragma once

#include <map>
#include <memory>
#include <optional>

#include "control/context.h"
#include "engine/inbox.h"
#include "net/connection.h"

namespace weightcast {

class Coordinator;
class Joiner;
class Listener;
class Monitor;
class TransferSession;
class Reminder;
struct PullConfig;

// One member of a group, on the loop: its port, its connection to rank 0, and the transfer that it
// is in. All that it has to tell the user goes to the inbox, and every request there gets an
// answer: Formed or an Error after start(), Met or an Error after meet(), and a Report after
// begin().
class GroupMember {
 public:
  GroupMember(EventLoop& loop, ThreadPool& pool, Inbox& inbox, Membership membership,
              GroupOptions options);
  GroupMember(const GroupMember&) = delete;
  GroupMember& operator=(const GroupMember&) = delete;
  ~GroupMember();

  void start();
  void begin(Transfer transfer, std::shared_ptr<const PullConfig> config,
             std::shared_ptr<Timeline> timeline);
  void meet(std::string word);

  // Stops the transfer, or the forming, on every member.
  void cancel(const Error& error);
  // Leaves the group for good. The others learn why.
  void leave(const Error& error);
  // On rank 0: a member that it started has ended.
  void on_started_member_ended(Rank rank, const Error& error);

 private:
  void listen();
  void lead();
  void call_coordinator(Seconds pause);
  void join(Socket socket);
  void on_message(const Envelope& envelope);
  void on_welcome(const msg::Welcome& welcome);
  void on_coordinator_lost(const Error& error);
  void stop_forming(const Error& error, bool would_stay = false);
  [[nodiscard]] MemberStatus describe_self() const;
  // This member is out of the group.
  void part(const Error& error);

  Inbox& inbox_;
  Context context_;
  std::unique_ptr<Monitor> monitor_;
  std::unique_ptr<Coordinator> coordinator_;  // on rank 0
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Joiner> joiner_;
  std::unique_ptr<Reminder> reminder_;  // until the group has formed
  std::unique_ptr<Connection> to_coordinator_;
  std::unique_ptr<TransferSession> session_;
  TransferId transfers_ = 0;
  std::map<TransferId, Report> missed_;  // transfers that failed before they began here
  std::vector<std::uint64_t> operations_ =
      std::vector<std::uint64_t>(static_cast<std::size_t>(Operation::pull) + 1);  // by Operation
  bool formed_ = false;
  bool barrier_ = false;
  bool report_due_ = false;       // even if the TransferSession could not be made
  std::optional<Error> leaving_;  // rank 0 does, once its transfer has stopped
  std::optional<Error> parted_;
  Timer deadline_;
};

}  // namespace weightcast
