#pragma once

#include "engine/inbox.h"
#include "engine/joiner.h"
#include "engine/monitor.h"
#include "engine/reminder.h"
#include "member/group_member.h"
#include "net/listener.h"
#include "pull/pull_config.h"

namespace weightcast {

// Runs a GroupMember on a real host: its port, its calls to other members, and its place in the
// health ring. It lives on the loop, and all that is for the user goes to the inbox.
class MemberHost final : public Platform {
 public:
  MemberHost(EventLoop& loop, Inbox& inbox, const Membership& membership, GroupOptions options);

  void start();
  // `config` is null except in a pull, and `observer` except on rank 0.
  void begin(const Transfer& transfer, const std::shared_ptr<const PullConfig>& config,
             const OpenStore& open_store, std::shared_ptr<TransferObserver> observer);
  GroupMember& member() { return member_; }

  void call_coordinator(Seconds pause, const std::optional<Contact>& referred) override;
  void stop_calling() override { joiner_.reset(); }
  std::pair<std::unique_ptr<Connection>, std::unique_ptr<Connection>> connect_to_self() override;
  [[nodiscard]] std::optional<Error> trouble() const override;
  std::shared_ptr<void> dial(Purpose purpose, Rank rank, const Contact& contact,
                             OnDialed done) override;
  void on_answer(Answer answer) override;
  void on_progress(const Progress& progress) override { inbox_.put(progress); }
  void on_presence(Rank rank, Health health) override;
  void on_absent(Rank rank) override;
  void on_left() override;

 private:
  void listen();
  [[nodiscard]] bool is_for_us(const Introduction& caller) const;
  void on_caller(const Introduction& caller, Socket socket);
  [[nodiscard]] std::unique_ptr<Connection> connect(Socket socket) const;

  Inbox& inbox_;
  HostContext context_;
  GroupMember member_{context_, *this};
  std::unique_ptr<Monitor> monitor_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Joiner> joiner_;
  std::unique_ptr<Reminder> reminder_;  // until the group has formed
};

}  // namespace weightcast
