#include "engine/coordinator/supervision.h"

#include <algorithm>

#include "base/fail.h"

namespace weightcast {
namespace {

constexpr std::size_t kPlacesPerMessage = 65'536;

bool is_writing(const Standing& member) {
  return member.active && member.writes && member.wants_copy;
}

bool is_waiting(const Standing& member) { return member.wants_copy && !member.published; }

}  // namespace

Supervision::Supervision(Books& books, Agreement agreement)
    : books_(books), witnesses_(std::move(agreement.witnesses)), plan_(plan()) {
  for (const Rank rank : books_.ranks_where(&Standing::active)) {
    msg::Start& start = agreement.starts[rank];
    if (!start.writes && !start.serves_own) continue;
    if (const auto routes = plan_.find(rank); routes != plan_.end()) start.routes = routes->second;
    for (const Frame& page : agreement.manifest) books_.send_frame(rank, page);
    for (auto& page : in_pages(agreement.reached[rank], kPlacesPerMessage))
      books_.send(rank, msg::Reached{std::move(page)});
    books_.send(rank, start);
  }
  confirm(&Standing::sees_source);
}

Plan Supervision::plan() const {
  std::vector<PlanMember> members;
  for (const Rank rank : books_.ranks_where(&Standing::active)) {
    const Standing& member = books_.members[rank];
    members.push_back({.rank = rank,
                       .machine = books_.roster[rank].contact.network,
                       .writes = is_writing(member),
                       .owns = member.owns});
  }
  return make_plan(members);
}

void Supervision::confirm(const std::function<bool(const Standing&)>& is_ready) {
  books_.send_to(books_.ranks_where([&](const Standing& member) {
    return is_waiting(member) && is_ready(member);
  }),
                 msg::Confirm{witnesses_});
}

void Supervision::on_sealed(Rank rank) {
  books_.members[rank].sealed = true;
  release_seal_if_due();
}

void Supervision::on_published(Rank rank) {
  confirm([&](const Standing& member) { return member.follows == rank; });
}

void Supervision::on_setback() {
  for (Standing& member : books_.members) {
    if (!is_waiting(member) || !member.follows) continue;
    const Standing& writer = books_.members[*member.follows];
    if (writer.published || writer.wants_copy) continue;
    const Error cause = writer.report.error.value_or(Error{});
    member.wants_copy = false;
    member.report.error = {.code = cause.code,
                           .host = member.report.host,
                           .path = cause.path,
                           .cause = fmt::format("it shares its destination with {}, which failed",
                                                books_.describe(*member.follows)),
                           .remedy = cause.remedy};
  }
  require_every_lane();

  const Plan previous = std::exchange(plan_, plan());
  for (const auto& [rank, routes] : plan_) {
    if (routes != previous.at(rank)) books_.send(rank, msg::Reroute{routes});
  }
  release_seal_if_due();
}

// Without its owner, a lane is certain to be whole only at a member that has published.
void Supervision::require_every_lane() const {
  const auto& members = books_.members;
  const auto gone = std::ranges::find_if(
      members, [](const Standing& member) { return member.owns && !member.active; });
  const auto writing = [&](bool published) {
    return std::ranges::any_of(members, [&](const Standing& member) {
      return is_writing(member) && member.published == published;
    });
  };
  if (gone == members.end() || !writing(false) || writing(true)) return;
  Error error = gone->report.error.value_or(Error{});
  error.cause += ", and it was the only holder of some of the files";
  throw Failure(std::move(error));
}

// A source seals its files once they have all been read. Nobody reads the files of a lone writer
// that has them in place, and a dry run reads only some.
void Supervision::release_seal_if_due() {
  const std::vector<Rank> writers = books_.ranks_where(is_writing);
  for (const Rank rank : books_.ranks_where(&Standing::owns)) {
    const Standing& owner = books_.members[rank];
    const bool unread = owner.in_place && writers == std::vector{rank};
    if (!owner.sealed && !unread && !books_.terms.dry_run) return;
  }
  if (!std::exchange(seal_released_, true)) books_.send_to(writers, msg::Sealed{});
}

std::vector<Rank> Supervision::awaited() const { return books_.ranks_where(is_waiting); }

}  // namespace weightcast
