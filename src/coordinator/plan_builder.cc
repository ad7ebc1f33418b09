#include "coordinator/plan_builder.h"

#include <algorithm>

#include "coordinator/base_choice.h"
#include "weightcast/text.h"
#include "wire/catalog_pages.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

constexpr std::size_t kPlacesPerMessage = 65'536;
constexpr std::size_t kRolesPerMessage = 64;
constexpr std::size_t kSentinels = 8;
constexpr std::size_t kMostKeptNamed = 32;

// The last files, since they are the last to be renamed.
std::vector<SentinelFile> choose_sentinels(const TreeUnion::Result& merged) {
  IndexSet disputed(merged.manifest.size());
  for (const TreeUnion::Loss& loss : merged.losses) disputed.insert(loss.entry);
  std::vector<SentinelFile> sentinels;
  for (EntryId id = merged.manifest.size(); id-- > 0 && sentinels.size() < kSentinels;) {
    const Entry& entry = merged.manifest[id];
    if (entry.kind == EntryKind::file && !disputed.contains(id)) {
      sentinels.push_back({.path = entry.path, .size = entry.size});
    }
  }
  return sentinels;
}

}  // namespace

msg::Role role_of(const TransferState& state, const TransferPlan& plan, Rank rank) {
  const MemberState& member = state.members[rank];
  return {.plan = plan.id,
          .session = member.joining() ? 0 : member.session,
          .destination = member.role,
          .writer = member.writer,
          .files = member.files,
          .gets_copy = member.copy != CopyState::none,
          .owns = member.owns,
          .in_place = member.in_place,
          .has_base = member.has_base,
          .paths = member.call_unchecked ? std::nullopt : member.paths,
          .start = plan.starts[rank],
          .kept = member.published() ? std::vector<Change>() : member.report.changes};
}

void assume_role(TransferState& state, TransferPlan& plan, Rank rank, const msg::Role& role) {
  if (role.writer >= state.members.size()) fail_unexpected_message();
  MemberState& member = state.members[rank];
  member.session = role.session;
  member.role = role.destination;
  if (role.destination == DestinationRole::follower) state.follow(rank, role.writer);
  member.files = role.files;
  member.copy = role.gets_copy ? CopyState::pending : CopyState::none;
  member.owns = role.owns;
  member.in_place = role.in_place;
  member.has_base = role.has_base;
  member.paths = role.paths;
  member.report.changes = role.kept;
  plan.starts[rank] = role.start;
  plan.starts[rank].collective = false;
}

ShareScheduler::Terms terms_of_pull(Catalog catalog, Granularity granularity,
                                    const std::vector<Cut>& cuts) {
  ShareScheduler::Terms terms{
      .layout = std::make_shared<const Layout>(std::move(catalog.manifest), granularity, cuts),
      .indivisible = catalog.indivisible(),
      .replicated = catalog.replicas.size() > 1};
  for (EntryId entry = 0; entry < catalog.hashes.size(); ++entry) {
    if (catalog.hashes[entry].kind != StatedHash::Kind::none) terms.hashed.push_back(entry);
  }
  return terms;
}

PlanBuilder::PlanBuilder(TransferState& state, const std::vector<Answers>& answers,
                         TransferPlan& plan)
    : state_(state), answers_(answers), plan_(plan) {
  FileIdentityMap<Rank> writers;
  for (const Rank rank : state.ranks_where(&MemberState::writes)) {
    if (const auto& place = answers[rank].marked.place) writers.insert(*place, rank);
  }
  for (const Rank rank : state.ranks_where(&MemberState::has_files)) {
    const MemberState& member = state.members[rank];
    if (member.in_place && member.writes()) sources_at_[rank].insert(rank);
    if (member.in_place && member.role == DestinationRole::follower)
      sources_at_[member.writer].insert(rank);
    for (const Rank writer : writers.find(answers[rank].source()->home))
      sources_at_[writer].insert(rank);
  }
}

void PlanBuilder::track_sources_in_destinations(TreeUnion& listings) const {
  for (const auto& [writer, sources] : sources_at_) {
    for (const Rank source : sources) {
      if (source != writer) listings.track(source);
    }
  }
}

void PlanBuilder::for_union(const TreeUnion::Result& merged) const {
  for (const Entry& entry : merged.manifest.entries()) state_.members[entry.owner].owns = true;
  for (std::string& page : pack_entries(merged.manifest.entries()))
    plan_.manifest.push_back(make_frame(state_.id, msg::Entries{std::move(page)}));
  const msg::Preamble preamble = make_starts(merged);
  std::map<Rank, std::vector<EntryId>> lost;
  for (const TreeUnion::Loss& loss : merged.losses) lost[loss.rank].push_back(loss.listed);
  for (const auto& [loser, listed] : lost) plan_.starts[loser].lost = to_runs(listed);
  for (const auto& [writer, sources] : sources_at_) protect_sources(writer, merged);
  append_record(preamble);
}

void PlanBuilder::for_pull(Catalog catalog, Rank lister) const {
  for (const Message& page : pack_catalog(catalog))
    plan_.manifest.push_back(make_frame(state_.id, page));
  state_.revision = catalog.revision;
  TreeUnion::Result listed{.manifest = std::move(catalog.manifest)};
  const msg::Preamble preamble = make_starts(listed);
  for (msg::Start& start : plan_.starts) {
    if (!state_.members[lister].writes()) start.proxy = lister;
  }
  catalog.manifest = std::move(listed.manifest);
  plan_.pull = terms_of_pull(std::move(catalog), plan_.granularity, preamble.cuts);
  append_record(preamble);
}

void PlanBuilder::append_record(const msg::Preamble& preamble) const {
  std::vector<msg::Role> roles;
  roles.reserve(answers_.size());
  for (Rank rank = 0; rank < answers_.size(); ++rank) roles.push_back(role_of(state_, plan_, rank));
  for (auto& page : in_pages(roles, kRolesPerMessage))
    plan_.manifest.push_back(make_frame(state_.id, msg::Roles{std::move(page)}));
  plan_.manifest.push_back(
      make_frame(state_.id, msg::PlanRecord{state_.terms, plan_.mark, plan_.sentinels, state_.files,
                                            state_.bytes, state_.destination}));
  plan_.manifest.push_back(make_frame(state_.id, preamble));
}

msg::Preamble PlanBuilder::make_starts(const TreeUnion::Result& merged) const {
  state_.files = merged.manifest.files();
  state_.bytes = merged.manifest.bytes();
  state_.context.debug("{} files, {}, in chunks of {} and batches of {}", state_.files,
                       format_size(state_.bytes), format_size(plan_.granularity.chunk_bytes),
                       format_size(plan_.granularity.batch_bytes));
  plan_.sentinels = choose_sentinels(merged);
  const Context& context = state_.context;
  plan_.id = chain({context.seed, context.epoch.number}, {state_.id}).low;
  msg::Preamble preamble{.plan = plan_.id};
  const auto base = choose_base(state_, answers_);
  if (base) preamble.base = base->sample;
  plan_.has_deltas = base.has_value();
  for (Rank rank = 0; rank < answers_.size(); ++rank) {
    const MemberState& member = state_.members[rank];
    const Answers& answers = answers_[rank];
    plan_.starts.push_back({.writes = member.writes(),
                            .serves_own = member.has_files(),
                            .granularity = plan_.granularity});
    if (member.has_files()) preamble.sources.push_back(answers.source()->place);
    if (member.writes() && answers.marked.place)
      preamble.undeletable.push_back(*answers.marked.place);
    if (!answers.begin) continue;
    plan_.starts.back().shares_base = base && base->is_unanimous && answers.begin->base &&
                                      answers.begin->base->files == base->sample.files;
    std::ranges::copy(answers.begin->cuts, std::back_inserter(preamble.cuts));
    if (state_.terms.delete_extra)
      std::ranges::copy(answers.begin->named, std::back_inserter(preamble.undeletable));
    for (auto& page : in_pages(answers.reached, kPlacesPerMessage))
      plan_.manifest.push_back(make_frame(state_.id, msg::Reached{std::move(page)}));
  }
  return preamble;
}

// Sources are only read, even a file that lost a conflict, and even by another member.
void PlanBuilder::protect_sources(Rank writer, const TreeUnion::Result& merged) const {
  const std::set<Rank>& here = sources_at_.at(writer);
  std::set<EntryId> spared;
  for (const Rank source : here) {
    const auto listed = merged.listed_by.find(source);
    if (source == writer || listed == merged.listed_by.end()) continue;
    spared.insert(listed->second.begin(), listed->second.end());
  }
  std::vector<Change>& kept = state_.members[writer].report.changes;
  for (const TreeUnion::Loss& loss : merged.losses) {
    if (!here.contains(loss.rank)) continue;
    spared.insert(loss.entry);
    if (kept.size() < kMostKeptNamed)
      kept.push_back({Change::Kind::kept, merged.manifest[loss.entry].path});
  }
  plan_.starts[writer].spared = to_runs({spared.begin(), spared.end()});
}

}  // namespace weightcast
