#include "engine/coordinator/supervision.h"

#include <algorithm>

#include "base/fail.h"

namespace weightcast {
namespace {

constexpr std::size_t kPlacesPerMessage = 65'536;

bool is_waiting(const Standing& member) { return member.wants_copy && !member.published; }

bool has_lost_its_files(const Standing& member) { return member.owns && !member.has_files; }

}  // namespace

Supervision::Supervision(Books& books, Agreement agreement)
    : books_(books),
      agreement_(std::move(agreement)),
      dispatcher_(all_as_dispatched(), books.bytes,
                  agreement_.starts.front().granularity.batch_bytes) {
  if (agreement_.pull && !books_.terms.dry_run)
    sourcing_.emplace(books_, dispatcher_, *agreement_.pull);
  std::vector<Rank> starting = books_.ranks_where(&Standing::active);
  std::erase_if(starting, [&](Rank rank) {
    return !agreement_.starts[rank].writes && !agreement_.starts[rank].serves_own;
  });
  if (books_.terms.nccl && !books_.terms.dry_run && starting.size() > 1)
    convener_.emplace(books_, dispatcher_, starting, agreement_.round_bytes);
  for (const Rank rank : starting) start(rank, convener_.has_value());
  confirm(&Standing::sees_source);
}

Dispatcher::Member Supervision::as_dispatched(Rank rank) const {
  const Standing& member = books_.members[rank];
  return {.rank = rank,
          .machine = books_.roster[rank].contact.network,
          .writes = member.is_writing(),
          .owns = member.owns && member.has_files};
}

std::vector<Dispatcher::Member> Supervision::all_as_dispatched() const {
  std::vector<Dispatcher::Member> members(books_.members.size());
  for (Rank rank = 0; rank < members.size(); ++rank) members[rank] = as_dispatched(rank);
  return members;
}

void Supervision::start(Rank rank, bool collective) {
  agreement_.starts[rank].collective = collective;
  if (!std::exchange(books_.members[rank].has_manifest, true)) {
    for (const Frame& page : agreement_.manifest) books_.send_frame(rank, page);
  }
  for (auto& page : in_pages(agreement_.reached[rank], kPlacesPerMessage)) {
    books_.send(rank, msg::Reached{std::move(page)});
  }
  books_.send(rank, agreement_.starts[rank]);
  if (seal_) books_.send(rank, *seal_);
}

// Makes a member the writer of a destination, with what its earlier writer had to leave alone.
void Supervision::appoint(Rank rank, Rank predecessor) {
  Standing& member = books_.members[rank];
  member.writes = true;
  member.follows.reset();
  msg::Start& orders = agreement_.starts[rank];
  orders.writes = true;
  orders.serves_own = member.has_files;
  orders.spared = agreement_.starts[predecessor].spared;
  orders.bystanders = agreement_.starts[predecessor].bystanders;
  orders.sources = agreement_.sources;
  agreement_.reached[rank] = agreement_.reached[predecessor];
  start(rank, false);
}

void Supervision::admit(Rank rank, const std::vector<Rank>& marks) {
  Standing& member = books_.members[rank];
  const auto first_marker = [&](const std::function<bool(const Standing&)>& is) {
    const auto found =
        std::ranges::find_if(marks, [&](Rank other) { return is(books_.members[other]); });
    return found == marks.end() ? rank : *found;
  };
  const Rank writer = first_marker(&Standing::is_writing);
  const Rank predecessor = first_marker(&Standing::writes);
  member.wants_copy = true;
  member.writes = false;
  member.follows.reset();
  if (writer != rank) member.follows = writer;
  if (member.sees_source || books_.members[writer].published) {
    books_.send(rank, msg::Confirm{agreement_.witnesses});
  } else if (writer == rank) {
    // Whoever was waiting for the folder's last writer waits for this one now.
    for (Standing& other : books_.members) {
      if (other.follows == predecessor) other.follows = rank;
    }
    appoint(rank, predecessor);
  }
  on_setback();
}

void Supervision::confirm(const std::function<bool(const Standing&)>& is_ready) {
  const auto ready = books_.ranks_where(
      [&](const Standing& member) { return is_waiting(member) && is_ready(member); });
  if (!ready.empty()) books_.send_to(ready, msg::Confirm{agreement_.witnesses});
}

void Supervision::on_pulse(Rank rank, const Pulse& pulse) {
  dispatcher_.on_pulse(rank, pulse);
  if (convener_) convener_->on_pulse(rank);
}

void Supervision::on_message(Rank rank, const Message& message) {
  if (std::holds_alternative<msg::Sealed>(message)) books_.members[rank].sealed = true;
  if (convener_) convener_->on_message(rank, message);
  if (sourcing_) sourcing_->on_message(rank, message);
  if (sourcing_ && !sourcing_->seal()) return;
  release_seal_if_due();
}

void Supervision::on_published(Rank rank) {
  confirm([&](const Standing& member) { return member.follows == rank; });
}

void Supervision::on_setback() {
  if (convener_) convener_->on_setback();
  for (const Rank rank : books_.ranks_where(is_waiting)) {
    if (const auto writer = books_.members[rank].follows) see_to_followers_of(*writer);
  }
  // A source that has not sealed its files has not read them all, so nobody else has them.
  if (!seal_ && std::ranges::any_of(books_.members, [](const Standing& member) {
        return has_lost_its_files(member) && !member.sealed;
      })) {
    fail_for_lost_owner();
  }
  for (const Dispatcher::Member& member : all_as_dispatched()) dispatcher_.update(member);
  send_routes();
  release_seal_if_due();
}

// If the writer itself was lost, one of them takes over. If its disk failed, theirs is that disk.
void Supervision::see_to_followers_of(Rank writer) {
  const Standing& leader = books_.members[writer];
  if (leader.published || leader.wants_copy) return;
  const std::vector<Rank> followers = books_.ranks_where(
      [&](const Standing& member) { return is_waiting(member) && member.follows == writer; });
  // Only a member that has listed a source in the folder knows which files there to leave alone.
  if (!leader.connected && !leader.in_place) {
    for (const Rank rank : followers) books_.members[rank].follows = followers.front();
    appoint(followers.front(), writer);
    return;
  }
  if (leader.may_return > Seconds(0)) return;
  const Error cause = leader.report.error.value_or(Error{});
  for (const Rank rank : followers) {
    Standing& member = books_.members[rank];
    member.wants_copy = false;
    member.report.error = {.code = cause.code,
                           .host = member.report.host,
                           .path = cause.path,
                           .cause = fmt::format("it shares its destination with {}, which failed",
                                                books_.describe(writer)),
                           .remedy = cause.remedy};
  }
}

void Supervision::fail_for_lost_owner() const {
  const auto owner = std::ranges::find_if(books_.members, has_lost_its_files);
  Error error = owner->loss.value_or(Error{});
  error.cause += ", and it was the only holder of some of the files";
  throw Failure(std::move(error));
}

void Supervision::tick() {
  dispatcher_.tick();
  if (convener_) convener_->tick();
  if (dispatcher_.starved()) fail_for_lost_owner();
  send_routes();
  bool gave_up = false;
  for (Standing& member : books_.members) {
    member.report.slow = dispatcher_.slowness(static_cast<Rank>(member.report.rank));
    if (member.connected || member.may_return <= Seconds(0)) continue;
    member.may_return -= kPulsePeriod;
    gave_up = gave_up || member.may_return <= Seconds(0);
  }
  if (gave_up) on_setback();
}

void Supervision::send_routes() {
  for (const auto& [rank, routes] : dispatcher_.take_changes()) {
    books_.context.debug("{} now takes from {}", books_.describe(rank),
                         routes.empty() ? "nobody" : books_.describe(routes.front().supplier));
    books_.send(rank, msg::Reroute{routes});
  }
  if (sourcing_) sourcing_->follow_plan();
}

// A source seals its files once they have all been read. Nobody reads the files of a lone writer
// that has them in place, and a dry run reads only some.
void Supervision::release_seal_if_due() {
  if (seal_ || (sourcing_ && !sourcing_->seal())) return;
  const std::vector<Rank> writers = books_.ranks_where(&Standing::is_writing);
  const bool any_may_return = std::ranges::any_of(
      books_.members, [](const Standing& member) { return member.may_return > Seconds(0); });
  for (const Rank rank : books_.ranks_where(&Standing::owns)) {
    const Standing& owner = books_.members[rank];
    const bool unread = owner.in_place && writers == std::vector{rank} && !any_may_return;
    if (!owner.sealed && !unread && !books_.terms.dry_run) return;
  }
  seal_ = {sourcing_ ? sourcing_->seal() : std::nullopt};
  books_.send_to(writers, *seal_);
}

std::vector<Rank> Supervision::awaited() const {
  return books_.ranks_where(
      [](const Standing& member) { return is_waiting(member) || member.may_return > Seconds(0); });
}

}  // namespace weightcast
