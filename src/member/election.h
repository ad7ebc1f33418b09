#pragma once

#include "coordinator/membership_server.h"
#include "member/claim_exchange.h"

namespace weightcast {

// Decides whom a member takes for its coordinator.
//
// A member that is in a transfer and hears nothing waits for its turn in the order of succession,
// and then claims the next epoch from all others. Only one that has lost touch too accepts such a
// tentative claim, so a member that is itself cut off unseats nobody. With its first follower the
// claim is established, and then it wins over every earlier epoch. No majority is needed, since
// right bytes never depend on who coordinates.
class Election : Pinned {
 public:
  // What it has to know of its member.
  struct Standing {
    bool is_joining = false;
    bool is_in_transfer = false;
    const Connection* to_coordinator = nullptr;
    MembershipServer* own_server = nullptr;  // if it coordinates
  };
  struct Handlers {
    std::function<Standing()> standing;
    DialPeer dial;
    std::function<void(std::unique_ptr<Connection>, Epoch)> on_follow;
    // It has an `own_server` afterwards.
    std::function<void(Epoch, Takeover)> on_win;
    // The others have a coordinator that this member cannot reach.
    OnError on_shut_out;
  };

  Election(const Context& context, Handlers handlers);

  void accept(Rank caller, std::unique_ptr<Connection> connection);
  void on_transfer_begun();
  void on_pulse(const msg::Pulse& pulse) { patience_ = pulse.patience; }
  // `silence` is how long nothing had come on it.
  void on_connection_lost(const Error& error, Seconds silence);
  // The coordinator has resigned for another, which should call soon.
  void on_moved();
  void close();

 private:
  void run_ticks();
  void review();
  [[nodiscard]] Seconds patience() const;
  [[nodiscard]] Seconds time_until_turn() const;
  [[nodiscard]] bool is_adrift(const Standing& standing) const;
  [[nodiscard]] bool is_acceptable(const msg::Claim& claim, const Standing& standing) const;
  void campaign();
  void recruit(MembershipServer& server);
  void on_accepted(std::unique_ptr<Connection> connection, const Message& answer);
  void win(bool alone);
  void start_afresh();

  const Context& context_;
  Handlers handlers_;
  ClaimExchange claims_;
  Seconds patience_ = kPatienceAtFirst;
  // These are counted in ticks, so that a stall of this process is nobody's silence.
  Seconds quiet_{};
  Seconds campaigning_{};
  Seconds unheeded_{};  // by members that it has reached
  Clock::time_point last_heard_;
  std::optional<std::string> closed_;  // why the connection ended, unless the coordinator resigned
  bool timed_out_ = false;             // it ended in silence
  std::optional<Epoch> candidacy_;
  int moves_ = 0;  // in this transfer
  bool ticking_ = false;
  bool has_left_ = false;
  Timer ticker_;
};

}  // namespace weightcast
