#include "live/live_member.h"

#include "core/limits.h"

namespace weightcast {

// This node's part in one transfer.
struct LiveMember::Session : Pinned {
  Session(LiveMember& member, TransferId id)
      : ended(member.ended_),
        // Later, because giving up destroys whoever has found the error.
        jobs(member.context_,
             [this, &member](const Error& error) {
               jobs.poster()([&member, error] { member.give_up(error); });
             }),
        links(member.handlers_.open_links(id, jobs)) {}

  ~Session() {  // NOLINT(bugprone-exception-escape): only when out of memory
    jobs.stop();
    if (!chunks) return;
    chunks->stop();
    ended.add(chunks->store()->received.total(), chunks->store()->sent.total());
  }

  msg::Counters& ended;
  JobRunner jobs;
  std::unique_ptr<LinkIo> links;
  std::unique_ptr<ChunkScheduler> chunks;
  std::vector<Route> routes;
};

LiveMember::LiveMember(Context& context, Setup setup, Handlers handlers)
    : context_(context),
      setup_(std::move(setup)),
      handlers_(std::move(handlers)),
      ticker_(context.loop) {}

LiveMember::~LiveMember() = default;

void LiveMember::subscribe(std::unique_ptr<Connection> connection) {
  connection_ = std::move(connection);
  phase_ = Phase::subscribing;
  connection_->start({std::bind_front(&LiveMember::on_message, this),
                      std::bind_front(&LiveMember::on_lost, this)});
  connection_->send(0, msg::Subscribe{context_.self, setup_.selection.id(),
                                      newest_ ? newest_->info.id : VersionId{}});
}

void LiveMember::hold(VersionPtr version) {
  if (version->info.id.run == context_.group) versions_[version->info.id.sequence] = version;
  newest_ = std::move(version);
}

void LiveMember::set_workers(std::vector<WorkerStatus> workers) {
  workers_ = std::move(workers);
  send_update(false);
}

LinkIo* LiveMember::links(TransferId id) const {
  const auto found = sessions_.find(id);
  return found == sessions_.end() ? nullptr : found->second->links.get();
}

msg::Counters LiveMember::counters() const {
  msg::Counters counters = ended_;
  for (const auto& [id, session] : sessions_) {
    const ChunkStore& store = *session->chunks->store();
    counters.add(store.received.total(), store.sent.total());
  }
  return counters;
}

VersionPtr LiveMember::find(Sequence sequence) const {
  const auto found = versions_.find(sequence);
  return found == versions_.end() ? nullptr : found->second;
}

void LiveMember::on_message(const Envelope& envelope) {
  if (std::holds_alternative<msg::Closed>(envelope.message)) {
    closed_ = true;
    on_lost(make_error(ErrorCode::member_lost, "it has been closed", ""));
    return;
  }
  if (is_subscribed() == std::holds_alternative<msg::Subscribed>(envelope.message))
    fail_unexpected_message();
  if (const auto* call = std::get_if<msg::CallBack>(&envelope.message)) {
    if (LinkIo* const io = links(envelope.transfer)) io->call_back(*call);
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

void LiveMember::on(const msg::Subscribed& subscribed) {
  phase_ = Phase::subscribed;
  closed_ = false;
  context_.group = subscribed.run;
  context_.rank = subscribed.rank;
  context_.roster.clear();
  on(msg::Neighbour{subscribed.rank, context_.self});
  versions_.clear();
  if (newest_) hold(newest_);
  send_update(false);
  handlers_.on_change();
}

void LiveMember::on(const msg::Announce& announce) {
  if (announce.items)
    announced_table_ = std::make_shared<TensorTable>(*announce.items, announce.info.table);
  if (!announced_table_ || announced_table_->digest != announce.info.table ||
      announce.info.id.run != context_.group)
    fail_unexpected_message();
  announced_ = announce.info;
}

void LiveMember::on(const msg::Neighbour& neighbour) {
  if (neighbour.rank >= limits::kMembers) fail_unexpected_message();
  context_.roster.resize(std::max<std::size_t>(context_.roster.size(), neighbour.rank + 1));
  context_.roster[neighbour.rank] = neighbour.peer;
}

void LiveMember::on(const msg::Duties& duties) {
  const bool was_idle = sessions_.empty();
  std::erase_if(sessions_, [&](const auto& session) {
    return std::ranges::count(duties.transfers, session.first, &msg::Duties::Transfer::id) == 0;
  });
  std::erase_if(versions_, [&](const auto& version) {
    return !duties.keep.empty() && version.first < duties.keep.back() &&
           !std::ranges::binary_search(duties.keep, version.first);
  });
  for (const msg::Duties::Transfer& duty : duties.transfers) {
    if (!sessions_.contains(duty.id)) open_session(duty);
    const auto found = sessions_.find(duty.id);
    if (found == sessions_.end() || found->second->routes == duty.routes) continue;
    found->second->routes = duty.routes;
    for (const Route& route : duty.routes) {
      context_.debug("transfer {} comes from {}", duty.id,
                     describe(context_.roster, route.upstream));
    }
    found->second->chunks->set_routes({.routes = duty.routes});
  }
  if (sessions_.empty()) {
    ticker_.cancel();
    send_update(false);
  } else if (was_idle) {
    ticker_.every(kHeartbeatPeriod, [this] { send_update(true); });
  }
}

void LiveMember::open_session(const msg::Duties::Transfer& duty) {
  const VersionPtr held = find(duty.version);
  // The coordinator has yet to hear of a newer one.
  if (!held && versions_.upper_bound(duty.version) != versions_.end()) return;
  if (!held && announced_.id != VersionId{context_.group, duty.version}) fail_unexpected_message();
  const Layout& layout = (held ? held->table : announced_table_)->layout;
  const auto store =
      std::make_shared<ChunkStore>(layout, held ? as_source(held) : nullptr, std::vector<EntryId>(),
                                   setup_.options, as_base(find(duty.base)));
  // So that a fault in this node's memory is not passed on.
  for (ChunkId chunk = 0; held && chunk < held->digests.size(); ++chunk) {
    if (held->chunks[chunk]) std::ignore = store->digests.record(chunk, held->digests[chunk]);
  }
  const auto receiver =
      held ? nullptr
           : std::make_shared<VersionReceiver>(announced_, announced_table_, setup_.selection,
                                               setup_.allocator, newest_, store->has_base());
  auto session = std::make_unique<Session>(*this, duty.id);
  session->chunks = std::make_unique<ChunkScheduler>(
      context_, session->jobs, *session->links, store, duty.id,
      ChunkScheduler::Handlers{
          .send = [this, id = duty.id](const Message& message) { connection_->send(id, message); },
          .on_assembled = [this, receiver] { on_received(receiver->version()); }});
  // The coordinator has made sure that all have the same base, so no sample of it is needed.
  if (receiver) session->chunks->assemble(receiver, {.preamble = {.base = BaseSample()}}, nullptr);
  sessions_[duty.id] = std::move(session);
}

void LiveMember::on_received(VersionPtr version) {
  context_.debug("version {} has arrived", version->info.number);
  if (versions_.upper_bound(version->info.id.sequence) == versions_.end()) hold(std::move(version));
  error_.reset();
  send_update(false);
  handlers_.on_change();
}

void LiveMember::give_up(const Error& error) {
  error_ = on_host(error, context_.self.host);
  context_.log(LogLevel::warning, error_->message());
  sessions_.clear();
  ticker_.cancel();
  send_update(false, error_);
  handlers_.on_change();
}

void LiveMember::on_lost(const Error& error) {
  phase_ = Phase::unconnected;
  sessions_.clear();
  ticker_.cancel();
  versions_.clear();
  connection_.reset();
  handlers_.on_lost(error);
}

void LiveMember::send_update(bool with_heartbeats, std::optional<Error> error) {
  if (!is_subscribed()) return;
  msg::NodeUpdate update{.newest = versions_.empty() ? 0 : versions_.rbegin()->first,
                         .error = std::move(error),
                         .workers = workers_};
  if (newest_) {
    update.number = newest_->info.number;
    update.has_room =
        2 * setup_.allocator->patch_bytes <= newest_->table->layout.manifest().bytes();
  }
  for (const auto& [id, session] : sessions_) {
    if (with_heartbeats) update.transfers.push_back({id, session->chunks->take_heartbeat()});
  }
  update.wire_bytes_received = counters().wire_received;
  update.wire_bytes_sent = counters().wire_sent;
  connection_->send(0, update);
}

}  // namespace weightcast
