#include "coordinator/setup_phase.h"

#include <algorithm>

#include "base/fail.h"
#include "control/errors.h"
#include "control/terms.h"
#include "coordinator/base_choice.h"
#include "coordinator/call_checks.h"
#include "plan/shared_destinations.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

constexpr Seconds kMissedKeepAlive{1.1};

Phase next(Phase phase) { return static_cast<Phase>(static_cast<int>(phase) + 1); }

void refuse_delete(const msg::Terms& terms, const std::string& single_file) {
  if (!terms.delete_extra) return;
  fail_at(ErrorCode::usage, single_file,
          "--delete with a single file would remove everything else in the destination",
          "give a folder as the source, or leave out --delete");
}

Error too_late_to_gather(Rank rank, const MemberState& member) {
  return on_host(
      make_error(ErrorCode::timeout,
                 fmt::format("rank {} joined too late for its files to be gathered", rank),
                 "run again, with a longer --join-timeout"),
      member.report.host);
}

// The lower of two bounds, where 0 is none.
std::uint64_t tighter(std::uint64_t a, std::uint64_t b) {
  return a == 0 || b == 0 ? a + b : std::min(a, b);
}

}  // namespace

SetupPhase::SetupPhase(TransferState& state, Admit admit)
    : state_(state), admit_(std::move(admit)), answers_(state.members.size()) {
  for (const Rank rank : state.ranks_where(&MemberState::active)) awaited_[rank];
}

bool SetupPhase::takes_part(Rank rank, Phase round) const {
  const MemberState& member = state_.members[rank];
  const Answers& answers = answers_[rank];
  const bool receives =
      member.joining() ? wants_copy(state_.terms, rank, state_.roster[rank]) : member.pending();
  switch (round) {
    case Phase::list:
      // A late listing is of use only to its own member: it says which files to leave alone.
      return member.joining() ? receives && answers.begin && answers.begin->in_place &&
                                    state_.terms.operation != Operation::broadcast
                              : member.has_files();
    case Phase::mark:
      return receives;
    case Phase::look:
      return receives && !answers.marked.sees_source;
    default:
      return member.has_files() && contested_.contains(rank);
  }
}

Message SetupPhase::question(Rank rank, Phase round) const {
  if (round == Phase::list) return msg::List{};
  if (round == Phase::mark) return mark_;
  if (round == Phase::look) return msg::Look{};
  return msg::Compare{.granularity = plan_.granularity, .listed = to_runs(contested_.at(rank))};
}

bool SetupPhase::record(Rank rank, Phase round, const Message& message) {
  Answers& answers = answers_[rank];
  const auto in = [&]<class T>(Phase expected, const T* answer) {
    return expected == round ? answer : nullptr;
  };
  if (const auto* begin = in(Phase::begin, std::get_if<msg::Begin>(&message));
      begin != nullptr &&
      (begin->terms.operation != Operation::pull || !begin->terms.sources.empty())) {
    answers = {.begin = *begin};
    state_.members[rank].session = begin->session;
    state_.members[rank].paths = begin->paths;
    state_.members[rank].has_base = begin->base.has_value();
  } else if (const auto* entries = in(Phase::list, std::get_if<msg::Entries>(&message))) {
    answers.listing = chain(answers.listing, digest_of(entries->page));
    unpack_entries(entries->page, [&](Entry entry) {
      if (entry.kind != EntryKind::directory) ++answers.files;
      union_.add(rank, std::move(entry));
    });
    return false;
  } else if (const auto* reached = in(Phase::list, std::get_if<msg::Reached>(&message))) {
    answers.reached.insert(answers.reached.end(), reached->places.begin(), reached->places.end());
    return false;
  } else if (const auto* listed = in(Phase::list, std::get_if<msg::Listed>(&message));
             listed != nullptr && answers.begin && answers.begin->source) {
    answers.begin->source->home = listed->home;
  } else if (const auto* marked = in(Phase::mark, std::get_if<msg::Marked>(&message))) {
    answers.marked = *marked;
  } else if (const auto* looked = in(Phase::look, std::get_if<msg::Looked>(&message))) {
    answers.looked = *looked;
  } else if (const auto* page = in(Phase::compare, std::get_if<msg::Fingerprints>(&message))) {
    std::vector<Digest>& all = fingerprints_[rank];
    all.insert(all.end(), page->digests.begin(), page->digests.end());
    return all.size() >= contested_[rank].size();
  } else {
    fail_unexpected_message();
  }
  return true;
}

void SetupPhase::on_message(Rank rank, const Message& message) {
  if (late_.contains(rank)) {
    on_late_message(rank, message);
  } else if (election_ && ListerElection::concerns(message)) {
    if (state_.phase == Phase::list) election_->on_message(rank, message);
  } else if (awaited_.contains(rank)) {
    try {
      if (record(rank, state_.phase, message)) awaited_.erase(rank);
    } catch (const Failure& failure) {
      throw Failure(on_host(failure.error(), state_.roster[rank].host));
    }
  }
  advance();
}

void SetupPhase::on_failed(Rank rank) {
  const MemberState& member = state_.members[rank];
  if (!member.joining()) late_.erase(rank);
  if (state_.phase >= Phase::copy) return;
  if (!member.active() && member.has_files()) throw Failure(member.report.error.value_or(Error{}));
  if (!member.active() || state_.phase == Phase::mark || state_.phase == Phase::look)
    awaited_.erase(rank);
  if (election_ && state_.phase == Phase::list && !member.active()) election_->on_lost(rank);
  advance();
}

// ---- Members that are in step ----

void SetupPhase::advance() {
  while (state_.phase < Phase::copy) {
    if (election_ && state_.phase == Phase::list) election_->update(awaited_);
    if (!awaited_.empty()) return;
    if (state_.phase == Phase::begin) {
      check_terms();
      warn_of_odd_paths(state_);
      choose_listers();
    } else if (state_.phase == Phase::list) {
      check_listings();
    } else if (state_.phase == Phase::look) {
      assign_writers();
      choose_chunking();
    } else if (state_.phase == Phase::compare) {
      make_plan();
    }
    state_.phase = next(state_.phase);
    for (Rank rank = 0; rank < answers_.size() && state_.phase < Phase::copy; ++rank) {
      if (!state_.members[rank].active() || !takes_part(rank, state_.phase)) continue;
      awaited_[rank];
      state_.send(rank, question(rank, state_.phase));
    }
  }
}

void SetupPhase::check_terms() {
  state_.began = state_.context.loop.now();
  std::optional<Rank> first;
  for (Rank rank = 0; rank < answers_.size(); ++rank) {
    const auto& begin = answers_[rank].begin;
    if (!begin) continue;
    if (!first) {
      first = rank;
      state_.terms = begin->terms;
    } else if (begin->terms != state_.terms) {
      fail(ErrorCode::mismatch,
           fmt::format("the members disagree on the command: {} runs '{}', and {} runs '{}'",
                       state_.describe(*first), spell(state_.terms), state_.describe(rank),
                       spell(begin->terms)),
           "give every member the same one");
    }
  }
  if (first) return;
  const auto failed = std::ranges::find_if(
      state_.members, [](const MemberState& member) { return member.report.error.has_value(); });
  throw Failure(failed == state_.members.end() ? loss_of(0, "nobody is left in its call")
                                               : failed->report.error.value_or(Error{}));
}

void SetupPhase::choose_listers() {
  const bool may_do_without = state_.terms.operation != Operation::broadcast &&
                              !state_.terms.require_all && state_.is_quorum(&MemberState::active);
  std::size_t listers = 0;
  std::array<FileIdentityMap<Rank>, 2> folders;  // by whether their listers work in place
  for (Rank rank = 0; rank < answers_.size(); ++rank) {
    MemberState& member = state_.members[rank];
    if (!member.active() && offers_files(state_.terms, rank, state_.roster[rank])) {
      // Half a checkpoint looks like a whole one, so only the user can do without a listing.
      if (!member.report.error) member.report.error = too_late_to_gather(rank, member);
      if (!may_do_without) throw Failure(*member.report.error);
      member.files = FilesState::left_out;
    }
    const auto& begin = answers_[rank].begin;
    if (!member.active() || !begin) continue;
    if (wants_copy(state_.terms, rank, state_.roster[rank])) member.copy = CopyState::pending;
    member.in_place = begin->in_place;
    if (!begin->source) continue;
    const SourceFacts& source = *begin->source;
    if (source.is_file) refuse_delete(state_.terms, source.path);
    // The ranks of one node mostly name one folder, and one listing of it is enough.
    auto& known = folders.at(member.in_place ? 1 : 0);
    answers_[rank].lister = source.is_file ? rank : known.find_or_insert(source.place, rank);
    if (answers_[rank].lister != rank) continue;
    member.files = FilesState::offered;
    ++listers;
  }

  union_ = TreeUnion(listers);
  if (state_.terms.operation == Operation::pull) {
    election_.emplace(state_);
  } else if (listers == 0) {
    fail(ErrorCode::source, "no member has the source, so there is nothing to gather",
         "check the path");
  }
}

void SetupPhase::check_listings() {
  name_those_without_files(state_, answers_);
  mark_.link_in_use = std::ranges::any_of(
      answers_, [](const Answers& answers) { return answers.begin && answers.begin->has_link; });
  if (!election_) {
    mark_.source = *answers_[state_.ranks_where(&MemberState::has_files).front()].source();
    return;
  }
  const Catalog& catalog = election_->catalog();
  mark_.source = {.path = state_.terms.sources.front(),
                  .is_file = !catalog.root,
                  .attributes = catalog.root.value_or(Attributes{})};
  if (catalog.single_file) refuse_delete(state_.terms, mark_.source.path);
  check_not_empty(catalog.manifest);
}

void SetupPhase::assign_writers() {
  std::vector<Sighting> sightings;
  FileIdentityMap<Rank> folders;
  std::set<std::tuple<Rank, std::uint64_t, std::uint64_t>> listings_in_place;
  for (const Rank rank : state_.ranks_where(&MemberState::pending)) {
    MemberState& member = state_.members[rank];
    const Answers& answers = answers_[rank];
    if (state_.destination.empty()) state_.destination = answers.marked.path;
    if (answers.marked.sees_source) {
      member.role = DestinationRole::at_source;
      continue;
    }
    Rank lowest = answers.looked.marks.empty() ? rank : answers.looked.marks.front().first;
    // A dry run leaves no marks, so it has only the looks of existing folders to go by.
    if (state_.terms.dry_run && answers.marked.place)
      lowest = folders.find_or_insert(*answers.marked.place, rank);
    // Nodes that share a network folder, and gather in it, have all listed the same files.
    if (member.has_files() && member.in_place &&
        !listings_in_place.emplace(lowest, answers.listing.low, answers.listing.high).second) {
      member.files = FilesState::none;
      union_.withdraw(rank);
    }
    sightings.push_back({rank, lowest, member.has_files(), member.in_place});
  }
  for (const DestinationGroup& group : elect_writers(sightings)) {
    state_.members[group.writer].role = DestinationRole::writer;
    for (const Rank follower : group.followers) state_.follow(follower, group.writer);
  }
}

void SetupPhase::choose_chunking() {
  std::vector<PlanMember> planned;
  for (const Rank rank : state_.ranks_where(&MemberState::active)) {
    planned.push_back({.machine = state_.roster[rank].contact.network,
                       .role = state_.members[rank].writes() ? RelayRole::relay : RelayRole::none,
                       .owns = state_.members[rank].has_files()});
  }
  JobShape shape{.bytes = election_ ? election_->catalog().manifest.bytes() : union_.bytes(),
                 .hops = longest_way(planned),
                 .pulled = election_.has_value(),
                 .has_deltas = choose_base(state_, answers_).has_value()};
  for (const Answers& answers : answers_) {
    if (answers.looked.may_reuse) shape.may_reuse = true;
    if (!answers.begin) continue;
    shape.upper_bound = tighter(shape.upper_bound, answers.begin->chunk_size);
    shape.rate_limit = tighter(shape.rate_limit, answers.begin->limit_rate);
  }
  plan_.granularity = choose_granularity(shape);
  plan_.round_bytes = choose_round_bytes(shape, plan_.granularity);
  contested_ = union_.contested();
}

void SetupPhase::make_plan() {
  plan_.mark = mark_;
  const PlanBuilder builder(state_, answers_, plan_);
  if (election_) {
    builder.for_pull(std::move(election_->catalog()), election_->lister());
    return;
  }
  builder.track_sources_in_destinations(union_);
  const TreeUnion::Result merged =
      std::exchange(union_, TreeUnion(0))
          .settle(std::exchange(fingerprints_, {}), state_.terms.on_conflict == OnConflict::first,
                  [&](Rank rank) { return state_.describe(rank); });
  check_not_empty(merged.manifest);
  builder.for_union(merged);
}

void SetupPhase::check_not_empty(const Manifest& manifest) const {
  const std::string& path = mark_.source.path;
  const msg::Terms& terms = state_.terms;
  if (manifest.files() > 0) return;

  if (!terms.include.empty() || !terms.exclude.empty()) {
    fail_at(ErrorCode::source, path, "--include and --exclude leave no file to send",
            "check the patterns");
  }
  if (terms.delete_extra) {
    fail_at(ErrorCode::source, path, "the source is empty, and --delete would remove everything",
            "check the path");
  }
  if (terms.operation == Operation::pull)
    fail_at(ErrorCode::source, path, "the source has no files", "check the path");
  if (terms.operation != Operation::broadcast) {
    fail_at(ErrorCode::source, path,
            "every member's source is empty, so there is nothing to gather", "check the path");
  }
}

// ---- Members that are late ----

// The others can go on without a member for now if it only receives, or with a quorum, if its files
// may be left out of a gather.
bool SetupPhase::can_spare(Rank rank, bool even_its_files) const {
  if (state_.phase != Phase::begin) return !state_.members[rank].has_files();
  const auto begun =
      std::ranges::find_if(answers_, [](const Answers& a) { return a.begin.has_value(); });
  if (begun == answers_.end()) return false;
  const msg::Terms terms = begun->begin.value_or(msg::Begin{}).terms;
  return !offers_files(terms, rank, state_.roster[rank]) ||
         (even_its_files && terms.operation != Operation::broadcast && !terms.require_all);
}

void SetupPhase::defer_stragglers() {
  const bool has_quorum = state_.context.stays && state_.phase == Phase::begin &&
                          state_.is_quorum([](const MemberState& member) {
                            return member.active() && member.has_called;
                          });
  ticks_with_quorum_ = has_quorum ? ticks_with_quorum_ + 1 : 0;
  const bool grace_is_over = ticks_with_quorum_ * kHeartbeatPeriod > kGraceWithQuorum;
  std::vector<Rank> stragglers;
  for (auto& [rank, ticks] : awaited_) {
    // Counted in ticks too, since we may ourselves have been too busy to read.
    ticks = state_.group.silence_of(rank) > kMissedKeepAlive ? ticks + 1 : 0;
    const bool is_silent = ticks >= 3;
    const bool is_late = grace_is_over && !state_.members[rank].has_called;
    const bool is_frozen = grace_is_over && ticks * kHeartbeatPeriod > kGraceWithQuorum;
    if ((is_silent || is_late) && can_spare(rank, is_frozen)) stragglers.push_back(rank);
  }
  defer(stragglers);
}

bool SetupPhase::go_on_without_absentees() {
  std::vector<Rank> ranks;
  for (const auto& [rank, ticks] : awaited_) {
    if (!can_spare(rank, true)) return false;
    ranks.push_back(rank);
  }
  if (!state_.is_quorum(
          [](const MemberState& member) { return member.active() && member.session != 0; }))
    return false;
  defer(ranks);
  return true;
}

void SetupPhase::defer(const std::vector<Rank>& ranks) {
  for (const Rank rank : ranks) {
    state_.context.debug("going ahead without {} for now", state_.describe(rank));
    fall_behind(rank, state_.phase);
  }
  for (const Rank rank : ranks) on_failed(rank);
}

void SetupPhase::skip(const TransferPlan& plan) {
  awaited_.clear();
  mark_ = plan.mark;
}

void SetupPhase::fall_behind(Rank rank, Phase round) {
  late_[rank] = {.round = round, .last_heard = state_.context.loop.now()};
  MemberState& member = state_.members[rank];
  member.presence = Presence::joining;
  member.copy = member.published() ? CopyState::stale : CopyState::none;
  member.counters = {};
  member.may_return = state_.context.options.peer_timeout;
}

void SetupPhase::resume_latecomers() {
  for (const auto& [rank, latecomer] : std::map(late_)) {
    if (latecomer.held) on_late_message(rank, *latecomer.held);
  }
}

void SetupPhase::on_late_message(Rank rank, const Message& message) {
  Latecomer& latecomer = late_.at(rank);
  latecomer.last_heard = state_.context.loop.now();
  // Of a listing that nobody needs any more, only its end counts.
  const bool ends_listing = latecomer.round == Phase::list && ListerElection::ends_with(message);
  if (!ends_listing &&
      (ListerElection::concerns(message) || std::holds_alternative<msg::Reached>(message)))
    return;
  if (state_.phase < Phase::copy) {
    latecomer.held = message;
    return;
  }
  if (const auto* begin = std::get_if<msg::Begin>(&message)) {
    if (const auto objection = objection_to(state_, rank, *begin)) {
      const Error error = on_host(*objection, state_.roster[rank].host);
      state_.context.log(LogLevel::warning, error.message());
      late_.erase(rank);
      state_.expel(rank, error);
      return;
    }
    state_.members[rank].call_unchecked = false;
  }
  if (!ends_listing && !record(rank, latecomer.round, message)) return;
  while ((latecomer.round = next(latecomer.round)) != Phase::copy) {
    if (!takes_part(rank, latecomer.round)) continue;
    state_.send(rank, question(rank, latecomer.round));
    return;
  }
  let_in(rank);
}

void SetupPhase::let_in(Rank rank) {
  late_.erase(rank);
  MemberState& member = state_.members[rank];
  member.presence = Presence::active;
  member.may_return = {};
  member.copy = CopyState::none;
  member.report.error.reset();
  if (member.files == FilesState::left_out) member.report.error = too_late_to_gather(rank, member);
  if (!wants_copy(state_.terms, rank, state_.roster[rank])) {
    admit_(rank, {});
    return;
  }
  member.copy = CopyState::pending;
  if (answers_[rank].marked.sees_source) member.role = DestinationRole::at_source;
  if (!answers_[rank].marked.sees_source && !member.writes()) member.role = DestinationRole::none;
  admit_(rank, from_runs(answers_[rank].looked.marks, state_.members.size()));
}

std::vector<Rank> SetupPhase::idle_for(Seconds limit) const {
  std::vector<Rank> ranks;
  for (const auto& [rank, latecomer] : late_) {
    if (state_.context.loop.now() - latecomer.last_heard > limit) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace weightcast
