#include "swarm/swarm_node.h"

#include <algorithm>

namespace weightcast {
namespace {

// How long a new tracker waits for the others. Agents that have lost a frozen one find out at
// different times.
constexpr Seconds kWaitAtStart{0.5};
constexpr Seconds kWaitAfterLoss{1.5};
constexpr Seconds kLongestWait{5};
constexpr Seconds kSearchPeriod{0.05};
constexpr Seconds kBetweenFirstCalls{0.25};
constexpr Seconds kBetweenLaterCalls{1};
constexpr std::size_t kFewestCalls = 3;
constexpr std::size_t kMostCalls = 64;

bool is_same_agent(const Contact& a, const Contact& b) {
  return a.network == b.network && a.port == b.port && a.only_ip == b.only_ip &&
         std::ranges::equal(a.addresses, b.addresses, {}, &InterfaceAddress::ip,
                            &InterfaceAddress::ip);
}

}  // namespace

SwarmNode::SwarmNode(Context& context, SwarmMember::Handlers handlers, Network network)
    : context_(context),
      network_(std::move(network)),
      member_(context, std::move(handlers)),
      search_(context.loop) {
  start_tracker(kWaitAtStart, std::nullopt);
}

void SwarmNode::start_tracker(Seconds least_wait, const std::optional<Contact>& successor) {
  tracker_ = std::make_unique<Tracker>(context_);
  auto [ours, theirs] = network_.connect_to_self();
  tracker_->enrol(std::move(theirs), context_.self);
  member_.follow(std::move(ours), std::bind_front(&SwarmNode::start_tracker, this, kWaitAfterLoss));
  began_ = context_.loop.now();
  next_calls_ = began_ + to_duration(successor ? kBetweenFirstCalls : Seconds());
  least_wait_ = least_wait;
  calls_ = 0;
  has_met_ = false;
  if (successor) call(*successor);
  search_.every(kSearchPeriod, [this] { search(); });
  search();
}

// All begin with the same few, so they meet there. Later calls go round the list, which finds a
// tracker from which this one was cut off.
void SwarmNode::search() {
  const Clock::time_point now = context_.loop.now();
  if (tracker_->is_settled() && now < next_calls_) return;
  const auto listed = network_.listed();
  settle_if_due(listed);
  if (!listed || now < next_calls_) return;
  next_calls_ = now + to_duration(tracker_->is_settled() ? kBetweenLaterCalls : kBetweenFirstCalls);
  const bool is_lonely = !has_met_ && !tracker_->is_settled();
  if (is_lonely && calls_ >= listed->size() && now - began_ > least_wait_) return;
  const std::size_t count = is_lonely ? std::clamp(calls_, kFewestCalls, kMostCalls) : kFewestCalls;
  for (std::size_t left = std::min(count, listed->size()); left > 0; --left)
    call((*listed)[calls_++ % listed->size()]);
}

void SwarmNode::settle_if_due(const std::optional<std::vector<Contact>>& listed) {
  if (tracker_->is_settled()) return;
  const Seconds waited = context_.loop.now() - began_;
  const bool is_alone = listed && listed->empty() && least_wait_ == kWaitAtStart;
  const bool has_searched = has_met_ || (listed && calls_ >= listed->size() && meetings_.empty());
  if (is_alone || (has_searched && waited >= least_wait_) || waited >= kLongestWait)
    tracker_->settle();
}

void SwarmNode::call(const Contact& contact) {
  if (std::ranges::any_of(meetings_, [&](const Meeting& meeting) {
        return meeting.called && is_same_agent(*meeting.called, contact);
      }))
    return;
  const auto meeting = meetings_.insert(meetings_.end(), {.called = contact});
  meeting->call = network_.dial(contact, [this, meeting](std::unique_ptr<Connection> connection) {
    meeting->connection = std::move(connection);
    if (meeting->connection) {
      greet(meeting);
    } else {
      meetings_.erase(meeting);
    }
  });
}

void SwarmNode::accept(std::unique_ptr<Connection> connection) {
  greet(meetings_.insert(meetings_.end(), {.connection = std::move(connection)}));
}

void SwarmNode::greet(Meetings::iterator meeting) {
  meeting->ours = {context_.self, context_.seed, tracker_ ? tracker_->size() : 0,
                   tracker_ ? std::nullopt : std::optional(followed_)};
  meeting->connection->start({[this, meeting](const Envelope& envelope) {
                                on_hello(meeting, expect<msg::Hello>(envelope.message));
                              },
                              [this, meeting](const Error&) { meetings_.erase(meeting); }});
  meeting->connection->send(0, meeting->ours);
}

// Both ends go by the same two Hellos, so they agree on who follows whom.
void SwarmNode::on_hello(Meetings::iterator meeting, const msg::Hello& theirs) {
  std::unique_ptr<Connection> connection = std::move(meeting->connection);
  const msg::Hello ours = std::move(meeting->ours);
  meetings_.erase(meeting);
  if (theirs.id == ours.id || !tracker_ || ours.tracker) return;
  if (theirs.tracker) {
    if (!is_same_agent(*theirs.tracker, context_.self.contact)) call(*theirs.tracker);
    return;
  }
  has_met_ = true;
  if (std::pair(ours.followers, ours.id) > std::pair(theirs.followers, theirs.id)) {
    tracker_->enrol(std::move(connection), theirs.peer);
  } else {
    follow(std::move(connection), theirs.peer);
  }
}

void SwarmNode::follow(std::unique_ptr<Connection> connection, const Peer& peer) {
  context_.debug("following the tracker of {}", peer.host);
  followed_ = peer.contact;
  search_.cancel();
  member_.follow(std::move(connection),
                 std::bind_front(&SwarmNode::start_tracker, this, kWaitAfterLoss));
  std::exchange(tracker_, nullptr)->give_way_to(peer.contact);
}

}  // namespace weightcast
