#include "coordinator/plan_builder.h"

#include <algorithm>

#include "coordinator/base_choice.h"
#include "weightcast/text.h"
#include "wire/catalog_pages.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

constexpr std::size_t kPlacesPerMessage = 65'536;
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
  finish(merged);
  std::map<Rank, std::vector<EntryId>> lost;
  for (const TreeUnion::Loss& loss : merged.losses) lost[loss.rank].push_back(loss.listed);
  for (const auto& [loser, listed] : lost) plan_.starts[loser].lost = to_runs(listed);
  for (const auto& [writer, sources] : sources_at_) protect_sources(writer, merged);
}

void PlanBuilder::for_pull(Catalog catalog, Rank lister) const {
  for (const Message& page : pack_catalog(catalog))
    plan_.manifest.push_back(make_frame(state_.id, page));
  state_.revision = catalog.revision;
  TreeUnion::Result listed{.manifest = std::move(catalog.manifest)};
  const std::vector<Cut> cuts = finish(listed).cuts;
  for (msg::Start& start : plan_.starts) {
    if (!state_.members[lister].writes()) start.proxy = lister;
  }
  auto& terms = plan_.pull.emplace(ShareScheduler::Terms{
      .layout = std::make_shared<const Layout>(std::move(listed.manifest), plan_.granularity, cuts),
      .indivisible = catalog.indivisible(),
      .replicated = catalog.replicas.size() > 1});
  for (EntryId entry = 0; entry < catalog.hashes.size(); ++entry) {
    if (catalog.hashes[entry].kind != StatedHash::Kind::none) terms.hashed.push_back(entry);
  }
}

msg::Preamble PlanBuilder::finish(const TreeUnion::Result& merged) const {
  state_.files = merged.manifest.files();
  state_.bytes = merged.manifest.bytes();
  state_.context.debug("{} files, {}, in chunks of {} and batches of {}", state_.files,
                       format_size(state_.bytes), format_size(plan_.granularity.chunk_bytes),
                       format_size(plan_.granularity.batch_bytes));
  plan_.sentinels = choose_sentinels(merged);
  msg::Preamble preamble;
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
  plan_.manifest.push_back(make_frame(state_.id, preamble));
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
