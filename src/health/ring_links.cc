#include "health/ring_links.h"

#include <algorithm>
#include <set>

#include "base/system.h"
#include "net/addresses.h"

namespace weightcast {
namespace {

constexpr Seconds kTrailLife{30};
constexpr Seconds kSurveyPeriod{0.5};
constexpr Seconds kOneLeg{5};

template <class AnyClock>
std::int64_t microseconds_now() {
  return std::chrono::duration_cast<std::chrono::microseconds>(AnyClock::now().time_since_epoch())
      .count();
}

// A peer may send any numbers.
std::int64_t difference(std::int64_t a, std::int64_t b) {
  constexpr std::int64_t kBound = INT64_MAX / 8;
  return std::clamp(a, -kBound, kBound) - std::clamp(b, -kBound, kBound);
}

std::vector<std::uint64_t> machines_of(const Roster& roster) {
  std::vector<std::uint64_t> machines(roster.size());
  std::ranges::transform(roster, machines.begin(),
                         [](const Peer& peer) { return peer.contact.network; });
  return machines;
}

}  // namespace

struct RingLinks::Link : Pinned {
  ~Link() { connection->drop(); }

  Rank rank = 0;
  bool ours = false;  // we called
  std::unique_ptr<Connection> connection;
  std::optional<LinkStatus> status;
};

struct RingLinks::Survey {
  explicit Survey(EventLoop& loop) : timer(loop) {}

  std::function<void(const GroupStatus&)> done;
  Seconds limit{};
  Clock::time_point since = Clock::now();
  std::set<std::uint64_t> queries;
  std::map<Rank, MemberStatus> answers;
  Timer timer;
};

RingLinks::RingLinks(EventLoop& loop, const Roster& roster, Setup setup)
    : loop_(loop),
      roster_(roster),
      setup_(std::move(setup)),
      ring_(setup_.self, machines_of(roster), setup_.peer_timeout),
      beats_(loop),
      scope_(loop) {
  beats_.every(ring_.beat_period(), [this] { beat(); });
  // The previous rank calls us. If it does not, we call it at the first beat.
  if (roster.size() > 1) dial(static_cast<Rank>((setup_.self + 1) % roster.size()));
}

RingLinks::~RingLinks() = default;

void RingLinks::beat() {
  ring_.advance();
  std::set<Rank> wanted = ring_.links();
  std::erase_if(links_, [&](const auto& item) {
    return item.second.ours && !wanted.contains(item.second.rank);
  });
  for (const auto& [id, link] : links_) wanted.erase(link.rank);
  for (const Rank rank : wanted) {
    if (!dialers_.contains(rank)) dial(rank);
  }
  spread_news();
  send_to_all(msg::Beat{.hash = ring_.hash(), .sent_us = microseconds_now<Clock>()});
  std::erase_if(trails_,
                [](const auto& item) { return Clock::now() - item.second.since > kTrailLife; });
}

void RingLinks::dial(Rank rank) {
  dialers_[rank] = std::make_unique<Dialer>(
      loop_, setup_.credentials,
      rank_endpoints(roster_[setup_.self].contact, roster_[rank].contact),
      Introduction{
          .purpose = Purpose::ring, .from = setup_.self, .to = rank, .group = setup_.group},
      std::max(ring_.delay(), Seconds(1)),
      Dialer::Handlers{.on_connected =
                           [this, rank](Socket socket, const Endpoint&) {
                             dialers_.erase(rank);
                             accept(rank, std::move(socket));
                             links_.at(links_made_).ours = true;
                           },
                       .on_failed = [this, rank](const Error&) { dialers_.erase(rank); }});
}

void RingLinks::accept(Rank from, Socket socket) {
  if (from >= roster_.size()) return;
  const std::uint64_t id = ++links_made_;
  Link& link = links_[id];
  link.rank = from;
  // A silent socket is given up long before its member is, in case a new one gets through.
  link.connection = make_connection(loop_, std::move(socket), setup_.peer_timeout / 3);
  link.connection->start(
      {.on_message = [this, id](const Envelope& envelope) { on_message(id, envelope.message); },
       .on_lost = [this, id](const Error&) { links_.erase(id); }});
  link.connection->send(0, msg::Beat{.hash = ring_.hash(), .sent_us = microseconds_now<Clock>()});
}

void RingLinks::on_message(std::uint64_t id, const Message& message) {
  Link& link = links_.at(id);
  ring_.heard_from(link.rank);
  if (const auto* beat = std::get_if<msg::Beat>(&message)) {
    on_beat(link, *beat);
  } else if (const auto* echo = std::get_if<msg::Echo>(&message)) {
    const std::int64_t round_trip = difference(microseconds_now<Clock>(), echo->sent_us);
    const std::int64_t wall = microseconds_now<std::chrono::system_clock>();
    link.status = {link.rank, round_trip, difference(echo->wall_us, wall) + (round_trip / 2)};
  } else if (const auto* claims = std::get_if<msg::Gossip>(&message)) {
    ring_.merge(claims->claims);
    spread_news();
  } else if (const auto* query = std::get_if<msg::Query>(&message)) {
    on_query(id, *query);
  } else if (const auto* answers = std::get_if<msg::Answers>(&message)) {
    on_answers(answers->query, answers->members);
  } else {
    fail_unexpected_message();
  }
}

void RingLinks::on_beat(Link& link, const msg::Beat& beat) {
  link.connection->send(0, msg::Echo{beat.sent_us, microseconds_now<std::chrono::system_clock>()});
  if (beat.hash != ring_.hash()) link.connection->send(0, msg::Gossip{ring_.claims()});
}

void RingLinks::declare(Rank rank, Health health) {
  ring_.declare(rank, health);
  spread_news();
}

void RingLinks::spread_news() {
  if (std::exchange(spread_hash_, ring_.hash()) != ring_.hash())
    send_to_all(msg::Gossip{ring_.claims()});
  for (const Ring::News& item : ring_.take_news()) setup_.on_news(item);
}

void RingLinks::send_to_all(const Message& message, std::uint64_t except) {
  const Frame frame = make_frame(0, message);
  for (auto& [id, link] : links_) {
    if (id != except) link.connection->write(frame);
  }
}

MemberStatus RingLinks::own_status() const {
  MemberStatus status = setup_.describe();
  for (const auto& [id, link] : links_) {
    if (link.status) status.links.push_back(*link.status);
  }
  return status;
}

// Each answer starts back at once, so a silent member keeps nobody else's from arriving.
void RingLinks::on_query(std::uint64_t link, const msg::Query& query) {
  if (!trails_.try_emplace(query.id, Trail{.link = link}).second) return;
  send_to_all(query, link);
  on_answers(query.id, {own_status()});
}

void RingLinks::on_answers(std::uint64_t query, const std::vector<MemberStatus>& answers) {
  for (Survey& survey : surveys_) {
    if (!survey.queries.contains(query)) continue;
    for (const MemberStatus& answer : answers) {
      if (answer.rank < roster_.size()) survey.answers[answer.rank] = answer;
    }
    scope_.post([this] { end_surveys_that_are_due(); });
  }
  const auto trail = trails_.find(query);
  if (trail == trails_.end() || !links_.contains(trail->second.link)) return;
  // Those that arrive in one turn of the loop go on in one message.
  trail->second.unsent.insert(trail->second.unsent.end(), answers.begin(), answers.end());
  scope_.post([this, query] {
    const auto found = trails_.find(query);
    if (found == trails_.end() || found->second.unsent.empty()) return;
    const msg::Answers merged{query, std::exchange(found->second.unsent, {})};
    if (const auto back = links_.find(found->second.link); back != links_.end()) {
      back->second.connection->send(0, merged);
    }
  });
}

void RingLinks::survey(Seconds limit, std::function<void(const GroupStatus&)> done) {
  Survey& survey = surveys_.emplace_back(loop_);
  survey.done = std::move(done);
  survey.limit = limit;
  // Again and again, because a link past a silent member may open meanwhile.
  survey.timer.every(std::min(kSurveyPeriod, limit), [this, &survey] { ask_everyone(survey); });
  ask_everyone(survey);
}

void RingLinks::ask_everyone(Survey& survey) {
  const msg::Query query{random_number()};
  survey.queries.insert(query.id);
  trails_[query.id] = {};
  send_to_all(query);
  on_answers(query.id, {own_status()});
}

void RingLinks::end_surveys_that_are_due() {
  for (auto survey = surveys_.begin(); survey != surveys_.end();) {
    GroupStatus status{.asked = setup_.self, .formed = true};
    std::size_t missing = 0;
    for (Rank rank = 0; rank < roster_.size(); ++rank) {
      if (survey->answers.contains(rank)) continue;
      if (ring_.health(rank) == Health::dead) {
        status.dead.push_back(rank);
      } else {
        ++missing;
      }
    }
    // One silent member cannot cut the ring. Two can, until links past them have opened.
    const Seconds leg = std::min(ring_.delay(), kOneLeg);
    const Seconds timeout = std::min(survey->limit, missing > 1 ? 2 * leg : leg);
    if (missing > 0 && Clock::now() - survey->since < timeout) {
      ++survey;
      continue;
    }
    status.roster = roster_;
    status.answers = std::move(survey->answers);
    const auto done = std::move(survey->done);
    survey = surveys_.erase(survey);
    done(status);
  }
}

}  // namespace weightcast
