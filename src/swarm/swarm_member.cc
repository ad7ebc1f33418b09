#include "swarm/swarm_member.h"

#include <numeric>

#include "core/limits.h"

namespace weightcast {
namespace {

// Each object has a plan of its own, which must not take a link for slow because it carries others.
void allow_for_other_objects(std::vector<msg::SwarmUpdate::Object>& objects) {
  const auto sum = [](const std::vector<Flow>& flows) {
    return std::transform_reduce(flows.begin(), flows.end(), std::uint64_t{0}, std::plus(),
                                 std::mem_fn(&Flow::bytes));
  };
  std::vector<Heartbeat*> heartbeats;
  std::uint64_t received = 0;
  std::uint64_t sent = 0;
  for (msg::SwarmUpdate::Object& object : objects) {
    if (!object.heartbeat) continue;
    const Heartbeat& own = *heartbeats.emplace_back(&*object.heartbeat);
    received += own.fetched + sum(own.in);
    sent += sum(own.out);
  }
  for (Heartbeat* own : heartbeats) {
    // Whatever is waiting, a link that passes on as much as the origin gives is not what limits
    // them.
    const std::uint64_t from_origin = std::exchange(own->fetched, received - sum(own->in));
    const bool shares_uplink = 4 * sum(own->out) < 3 * sent;
    for (Flow& flow : own->out) {
      const bool keeps_up = from_origin > 0 && 3 * (flow.bytes + flow.saved) > 2 * from_origin;
      flow.strained = flow.strained && !shares_uplink && !keeps_up;
    }
  }
}

}  // namespace

// This agent's part in the swarm of one object.
class SwarmMember::Session final : public ChunkFeed {
 public:
  Session(SwarmMember& member, const ObjectId& id)
      // Later, because dropping destroys whoever has found the error.
      : jobs(member.context_,
             [this](const Error& error) {
               jobs.poster()([this, error] { member_.drop(ObjectId(id_), error); });
             }),
        links(member.handlers_.open_links(id.high, jobs)),
        member_(member),
        id_(id) {}

  ~Session() override {  // NOLINT(bugprone-exception-escape): only when out of memory
    jobs.stop();
    stop();
    if (chunks) count_in(member_.ended_);
  }

  void start(std::shared_ptr<ChunkStore> store) {
    chunks = std::make_unique<ChunkScheduler>(
        member_.context_, jobs, *links, std::move(store), id_.low ^ id_.size,
        ChunkScheduler::Handlers{.send =
                                     [this](const Message& message) {
                                       if (member_.has_duties_)
                                         member_.tracker_->send(id_.high, message);
                                     },
                                 .on_assembled =
                                     [this] {
                                       end({});
                                       member_.send_update_soon();
                                     }});
  }

  void start(Fetch wanted) {
    base = wanted.base;
    start(wanted.store);
    chunks->assemble(wanted.destination, {}, this);
    fetch_ = std::move(wanted);
  }

  void end(const std::optional<Error>& error) {
    if (origin_) origin_->stop();
    reads_origin_ = false;
    if (const auto ended = std::exchange(fetch_, std::nullopt)) ended->on_end(error);
  }

  // With `keeps_links` false, the ranks of its routes so far are another tracker's.
  void take(const msg::SwarmDuties::Object& duty, bool keeps_links) {
    if (!fetch_) return;
    if (!keeps_links) chunks->set_routes({});
    if (std::exchange(routes_, duty.routes) != duty.routes) {
      for (const Route& route : routes_)
        member_.context_.debug("{:016x} comes from {}", id_.high,
                               weightcast::describe(member_.context_.roster, route.upstream));
    }
    chunks->set_routes({.routes = duty.routes, .passes_deltas = duty.base && duty.base == base});
    if (std::exchange(reads_origin_, duty.reads_origin) != duty.reads_origin) follow_duty();
  }

  [[nodiscard]] bool fetches() const { return fetch_.has_value(); }

  [[nodiscard]] msg::SwarmUpdate::Object report(bool with_heartbeat) const {
    return {id_,
            base,
            chunks->store()->layout.granularity().batch_bytes,
            fetch_ ? id_.size - chunks->counters().verified : 0,
            fetches(),
            reads_origin_,
            with_heartbeat ? std::optional(chunks->take_heartbeat()) : std::nullopt};
  }

  // Whoever reads the origin has its own limits, and obeys a pause that the origin asks for.
  [[nodiscard]] bool is_starved(Seconds limit) {
    starved_ = fetch_ && !reads_origin_ && chunks->counters().verified < id_.size
                   ? starved_ + kHeartbeatPeriod
                   : Seconds();
    return starved_ > limit;
  }

  void count_in(msg::Counters& counters) const {
    const ChunkStore& store = *chunks->store();
    counters.fetched += store.fetched.total().plain;
    counters.add(store.received.total(), store.sent.total());
  }

  JobRunner jobs;
  std::unique_ptr<LinkIo> links;
  std::unique_ptr<ChunkScheduler> chunks;  // null while a held object is being opened
  std::optional<ObjectId> base;
  bool has_duty = false;

 private:
  void on_message(const Message& /*message*/) override { fail_unexpected_message(); }
  void describe(MemberStatus& /*status*/) const override {}
  void on_resumed() override {}

  void stop() override {
    if (origin_) origin_->stop();
    if (chunks) chunks->stop();
  }

  void on_classified(const ChunkList& /*expected*/) override {
    classified_ = true;
    follow_duty();
  }

  void on_held(const ChunkList& held) override {
    starved_ = {};
    if (origin_) origin_->remove(held);
    if (fetch_) fetch_->on_held(held);
  }

  void on_lacking(const ChunkList& lacking) override { origin_->add(lacking); }

  void follow_duty() {
    if (!classified_ || !fetch_) return;
    if (reads_origin_) {
      member_.context_.debug("{:016x} comes from its origin", id_.high);
      if (!origin_)
        origin_ =
            fetch_->open_origin(jobs, std::bind_front(&ChunkScheduler::on_delivery, &*chunks));
      ChunkList all;
      append_run(all, {0, chunks->store()->layout.chunk_count()});
      origin_->add(chunks->divert(all));
    } else if (origin_) {
      const ChunkList diverted = chunks->diverted();
      origin_->remove(diverted);
      chunks->undivert(diverted);
    }
  }

  SwarmMember& member_;
  ObjectId id_;
  std::optional<Fetch> fetch_;
  std::unique_ptr<OriginDownload> origin_;
  std::vector<Route> routes_;
  bool classified_ = false;
  bool reads_origin_ = false;
  Seconds starved_{};
};

SwarmMember::SwarmMember(Context& context, Handlers handlers)
    : context_(context),
      handlers_(std::move(handlers)),
      update_(context.loop),
      ticker_(context.loop) {}

SwarmMember::~SwarmMember() = default;

void SwarmMember::follow(std::unique_ptr<Connection> tracker,
                         std::function<void(std::optional<Contact>)> on_lost) {
  tracker_ = std::move(tracker);
  on_lost_ = std::move(on_lost);
  has_duties_ = false;
  neighbours_.clear();
  agents_ = 0;
  lost_.clear();
  tracker_->start({std::bind_front(&SwarmMember::on_message, this), [this](const Error& error) {
                     context_.debug("the tracker was lost: {}", error.cause);
                     leave(std::nullopt);
                   }});
  send_update(false);
  if (!census_takers_.empty()) tracker_->send(0, msg::WantCensus{});
}

void SwarmMember::leave(std::optional<Contact> successor) {
  tracker_.reset();
  has_duties_ = false;
  std::exchange(on_lost_, {})(std::move(successor));
}

SwarmMember::Session& SwarmMember::open_session(const ObjectId& id) {
  if (sessions_.empty()) ticker_.every(kHeartbeatPeriod, [this] { tick(); });
  sessions_.erase(id);
  return *(sessions_[id] = std::make_unique<Session>(*this, id));
}

void SwarmMember::fetch(Fetch fetch) {
  drop(fetch.id, make_error(ErrorCode::cancelled, "it is being fetched anew", ""));
  Session& session = open_session(fetch.id);
  session.start(std::move(fetch));
  send_update_soon();
}

void SwarmMember::drop(const ObjectId& id, const Error& why) {
  const auto session = sessions_.extract(id);
  if (!session) return;
  context_.debug("{:016x} is given up: {}", id.high, why.cause);
  lost_.push_back(id);
  send_update_soon();
  session.mapped()->end(why);
}

void SwarmMember::take_census(std::function<void(const std::vector<Peer>&)> then) {
  census_takers_.push_back(std::move(then));
  if (tracker_) tracker_->send(0, msg::WantCensus{});
}

LinkIo* SwarmMember::links(TransferId id) const {
  const auto found = sessions_.lower_bound({.high = id});
  return found == sessions_.end() || found->first.high != id ? nullptr : found->second->links.get();
}

msg::Counters SwarmMember::counters() const {
  msg::Counters counters = ended_;
  for (const auto& [id, session] : sessions_) {
    if (session->chunks) session->count_in(counters);
  }
  return counters;
}

void SwarmMember::on_message(const Envelope& envelope) {
  if (const auto* call = std::get_if<msg::CallBack>(&envelope.message)) {
    if (LinkIo* const io = has_duties_ ? links(envelope.transfer) : nullptr) io->call_back(*call);
    return;
  }
  std::visit(
      [this](const auto& message) {
        if constexpr (requires { this->on(message); }) {
          this->on(message);
        } else {
          fail_unexpected_message();
        }
      },
      envelope.message);
}

void SwarmMember::on(const msg::Lookup& lookup) {
  msg::Holdings holdings{lookup.serial};
  std::ranges::copy_if(lookup.objects, std::back_inserter(holdings.objects), [&](const auto& id) {
    const auto session = sessions_.find(id);
    return handlers_.holds(id) && (session == sessions_.end() || !session->second->fetches());
  });
  tracker_->send(0, holdings);
}

void SwarmMember::on(const msg::Neighbour& neighbour) {
  if (neighbour.rank >= limits::kMembers) fail_unexpected_message();
  Roster& roster = has_duties_ ? context_.roster : neighbours_;
  roster.resize(std::max<std::size_t>(roster.size(), neighbour.rank + 1));
  roster[neighbour.rank] = neighbour.peer;
}

void SwarmMember::on(const msg::SwarmDuties& duties) {
  const bool keeps_links = std::exchange(has_duties_, true);
  if (!keeps_links) context_.roster = std::exchange(neighbours_, {});
  context_.rank = duties.rank;
  std::map<ObjectId, const msg::SwarmDuties::Object*> by_id;
  for (const msg::SwarmDuties::Object& duty : duties.objects) by_id[duty.id] = &duty;
  for (const auto& [id, session] : sessions_) {
    session->has_duty = by_id.contains(id);
    if (!session->has_duty) session->take({}, keeps_links);
  }
  send_update(false);
  for (const msg::SwarmDuties::Object& duty : duties.objects) {
    const auto found = sessions_.find(duty.id);
    if (found != sessions_.end() && found->second->fetches()) {
      found->second->take(duty, keeps_links);
    } else if (duty.routes.empty() && !duty.reads_origin &&
               (found == sessions_.end() || (duty.base && duty.base != found->second->base))) {
      serve(duty);
    }
  }
}

void SwarmMember::serve(const msg::SwarmDuties::Object& duty) {
  Session& session = open_session(duty.id);
  session.base = duty.base;
  session.has_duty = true;
  session.jobs.run([&session, open = handlers_.open_held, duty](IoWatchdog&) {
    return [&session, store = open(duty.id, duty.base)] { session.start(store); };
  });
}

void SwarmMember::on(const msg::Census& census) {
  for (const auto& then : std::exchange(census_takers_, {})) then(census.agents);
}

void SwarmMember::tick() {
  const Seconds limit = 2 * context_.options.peer_timeout;
  std::vector<ObjectId> starved;
  for (const auto& [id, session] : sessions_) {
    if (session->is_starved(limit)) starved.push_back(id);
  }
  for (const ObjectId& id : starved) {
    drop(id, make_error(ErrorCode::timeout,
                        fmt::format("nothing came from the other agents for {:g} s", limit.count()),
                        "see the log of the agent that reads the origin, then ask again"));
  }
  send_update(true);
  if (sessions_.empty()) ticker_.cancel();
}

void SwarmMember::send_update_soon() {
  update_.after({}, [this] { send_update(false); });
}

void SwarmMember::send_update(bool with_heartbeats) {
  if (!tracker_) return;
  msg::SwarmUpdate update{.lost = std::exchange(lost_, {})};
  for (const auto& [id, session] : sessions_) {
    if (session->chunks) update.objects.push_back(session->report(with_heartbeats));
  }
  allow_for_other_objects(update.objects);
  tracker_->send(0, update);
  // Only now, since the tracker has to hear that a fetch has ended.
  std::erase_if(sessions_,
                [](const auto& item) { return !item.second->fetches() && !item.second->has_duty; });
}

}  // namespace weightcast
