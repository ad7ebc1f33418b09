#pragma once

#include <list>
#include <map>

#include "control/context.h"
#include "member/broadcast_receiver.h"

namespace weightcast {

// The connections on which members offer each other to coordinate. Either end may send a Claim,
// whichever has called, so a member that accepts no connections still hears of the winner. A claim
// stands for as long as its connection is open.
class ClaimExchange : Pinned {
 public:
  static constexpr Seconds kTimeToDial{3};

  struct Handlers {
    DialPeer dial;
    Task on_change;  // a claim has come, or the last call has failed
    // With its Join or Rejoin.
    std::function<void(std::unique_ptr<Connection>, const Message&)> on_accepted;
  };
  struct Offer {
    msg::Claim claim;
    bool calls = true;  // otherwise it is made only if that member has called us
  };
  struct Taken {
    std::unique_ptr<Connection> connection;
    Epoch epoch;
  };

  ClaimExchange(const Context& context, Handlers handlers)
      : context_(context), handlers_(std::move(handlers)) {}

  void accept(Rank caller, std::unique_ptr<Connection> connection);
  // Makes these offers, by rank, and withdraws all others. Calls that have failed are made again.
  void offer(std::map<Rank, Offer> offers);
  // The best of the others' claims that `is_acceptable`.
  std::optional<Taken> take(const std::function<bool(const msg::Claim&)>& is_acceptable);
  // For a member that is joining, and so has no say in who coordinates.
  void abstain();
  void close();

  [[nodiscard]] bool idle() const { return lines_.empty() && offers_.empty(); }
  [[nodiscard]] std::set<Rank> connected() const;
  // Of those, the ones that have abstained.
  [[nodiscard]] std::set<Rank> newcomers() const;
  // For how long each member whose last call was refused has been refusing.
  [[nodiscard]] std::map<Rank, Seconds> refusing() const;

 private:
  struct Line {
    Rank rank = 0;
    std::unique_ptr<Connection> connection;
    std::optional<msg::Claim> theirs;
    std::optional<msg::Claim> ours;
    bool is_newcomer = false;
  };
  struct Call {
    std::shared_ptr<void> dialing;
    Clock::time_point next;
    std::optional<Clock::time_point> refusing_since;
  };

  void on_message(std::list<Line>::iterator line, const Message& message);
  void dial(Rank rank);
  void send_offer(Line& line) const;

  const Context& context_;
  Handlers handlers_;
  std::map<Rank, Offer> offers_;
  std::list<Line> lines_;
  std::map<Rank, Call> calls_;
};

}  // namespace weightcast
