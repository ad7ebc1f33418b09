#pragma once

#include "swarm/swarm_member.h"
#include "swarm/tracker.h"

namespace weightcast {

// After so long without a word, an agent and its tracker give each other up.
inline constexpr Seconds kTrackerSilence{3};

// One agent's place among its peers. An agent that follows no tracker runs one, and looks for
// others. When two trackers meet, the one with fewer agents gives way. So a cluster comes to have
// one, which a new agent does not displace. Two that cannot meet only read the origin twice.
class SwarmNode : Pinned {
 public:
  using Connected = std::function<void(std::unique_ptr<Connection>)>;
  struct Network {
    // The agents that the user has named, in the same order everywhere. Empty while their names are
    // first being looked up.
    std::function<std::optional<std::vector<Contact>>()> listed;
    // `Connected` gets null if that fails. The call ends with the result.
    std::function<std::shared_ptr<void>(const Contact&, Connected)> dial;
    std::function<std::pair<std::unique_ptr<Connection>, std::unique_ptr<Connection>>()>
        connect_to_self;
  };

  SwarmNode(Context& context, SwarmMember::Handlers handlers, Network network);

  // From another agent.
  void accept(std::unique_ptr<Connection> connection);

  SwarmMember& member() { return member_; }
  [[nodiscard]] bool is_tracker() const { return tracker_ != nullptr; }

 private:
  struct Meeting {
    std::optional<Contact> called;
    std::shared_ptr<void> call;
    std::unique_ptr<Connection> connection;
    msg::Hello ours;
  };
  using Meetings = std::list<Meeting>;

  void start_tracker(Seconds least_wait, const std::optional<Contact>& successor);
  void search();
  void settle_if_due(const std::optional<std::vector<Contact>>& listed);
  void call(const Contact& contact);
  void greet(Meetings::iterator meeting);
  void on_hello(Meetings::iterator meeting, const msg::Hello& theirs);
  void follow(std::unique_ptr<Connection> connection, const Peer& peer);

  Context& context_;
  Network network_;
  SwarmMember member_;
  std::unique_ptr<Tracker> tracker_;
  Contact followed_;  // if it has none
  Meetings meetings_;
  // Of the search, since its tracker began.
  Clock::time_point began_;
  Clock::time_point next_calls_;
  Seconds least_wait_{};
  std::size_t calls_ = 0;
  bool has_met_ = false;
  Timer search_;
};

}  // namespace weightcast
