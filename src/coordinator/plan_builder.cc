#include "coordinator/plan_builder.h"

#include <algorithm>
#include <map>
#include <set>

#include "weightcast/text.h"
#include "wire/catalog_pages.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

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

Agreement PlanBuilder::agree_on(const TreeUnion::Result& merged) const {
  state.files = merged.manifest.files();
  state.bytes = merged.manifest.bytes();
  state.context.debug("{} files, {}, in chunks of {} and batches of {}", state.files,
                      format_size(state.bytes), format_size(granularity.chunk_bytes),
                      format_size(granularity.batch_bytes));
  Agreement agreement{
      .sentinels = choose_sentinels(merged), .round_bytes = round_bytes, .mark = mark};
  for (const MemberState& member : state.members) {
    agreement.starts.push_back(
        {.writes = member.writes, .serves_own = member.has_files, .granularity = granularity});
  }
  agreement.reached.resize(answers.size());
  for (const Rank rank : state.ranks_where(&MemberState::has_files))
    agreement.sources.push_back(answers[rank].source()->place);
  for (const Rank writer : state.ranks_where(&MemberState::writes))
    protect_sources(writer, merged, agreement);
  return agreement;
}

Agreement PlanBuilder::agree_on_pull(Catalog& catalog, Rank lister) const {
  const std::vector<Message> pages = pack_catalog(catalog);
  TreeUnion::Result listed{.manifest = std::move(catalog.manifest)};
  Agreement agreement = agree_on(listed);
  state.revision = catalog.revision;
  for (const Message& page : pages) agreement.manifest.push_back(make_frame(state.id, page));

  std::vector<Cut> cuts;
  for (const Answers& own : answers) {
    if (own.begin) cuts.insert(cuts.end(), own.begin->cuts.begin(), own.begin->cuts.end());
  }
  for (msg::Start& start : agreement.starts) {
    start.cuts = cuts;
    if (!state.members[lister].writes) start.proxy = lister;
  }
  ShareScheduler::Terms terms{
      .layout = std::make_shared<const Layout>(std::move(listed.manifest), granularity, cuts),
      .indivisible = catalog.indivisible(),
      .replicated = catalog.replicas.size() > 1};
  for (EntryId entry = 0; entry < catalog.hashes.size(); ++entry) {
    if (catalog.hashes[entry].kind != StatedHash::Kind::none) terms.hashed.push_back(entry);
  }
  agreement.pull = std::move(terms);
  return agreement;
}

Agreement PlanBuilder::agree_on_union(const TreeUnion::Result& merged) const {
  for (const Entry& entry : merged.manifest.entries()) state.members[entry.owner].owns = true;
  Agreement agreement = agree_on(merged);
  for (std::string& page : pack_entries(merged.manifest.entries()))
    agreement.manifest.push_back(make_frame(state.id, msg::Entries{std::move(page)}));
  std::map<Rank, std::vector<EntryId>> lost;
  for (const TreeUnion::Loss& loss : merged.losses) lost[loss.rank].push_back(loss.listed);
  for (const auto& [loser, listed] : lost) agreement.starts[loser].lost = to_runs(listed);
  return agreement;
}

std::vector<Rank> PlanBuilder::sources_at(Rank writer) const {
  const auto& place = answers[writer].marked.place;
  std::vector<Rank> sources = state.ranks_where(&MemberState::has_files);
  std::erase_if(sources, [&](Rank rank) {
    const MemberState& member = state.members[rank];
    const bool shares_destination = member.in_place && member.follows.value_or(rank) == writer;
    return !shares_destination && !(place && same_place(*place, answers[rank].source()->home));
  });
  return sources;
}

// Sources are only read, even a file that lost a conflict, and even by another member.
void PlanBuilder::protect_sources(Rank writer, const TreeUnion::Result& merged,
                                  Agreement& agreement) const {
  msg::Start& start = agreement.starts[writer];
  const std::vector<Rank> here = sources_at(writer);
  std::set<EntryId> spared;
  for (const Rank source : here) {
    const auto listed = merged.listed_by.find(source);
    if (source == writer || listed == merged.listed_by.end()) continue;
    spared.insert(listed->second.begin(), listed->second.end());
  }
  std::vector<Change>& kept = state.members[writer].report.changes;
  for (const TreeUnion::Loss& loss : merged.losses) {
    if (std::ranges::count(here, loss.rank) == 0) continue;
    spared.insert(loss.entry);
    if (kept.size() < kMostKeptNamed)
      kept.push_back({Change::Kind::kept, merged.manifest[loss.entry].path});
  }
  start.sources = agreement.sources;
  start.spared = to_runs({spared.begin(), spared.end()});

  // Only what may be on this writer's disks is worth sending.
  const auto nearby = [&, kernel = answers[writer].marked.kernel](const FileIdentity& place) {
    return place.kernel == kernel || place.networked ||
           answers[writer].marked.place.value_or(FileIdentity{}).networked;
  };
  for (Rank rank = 0; rank < answers.size(); ++rank) {
    const Answers& other = answers[rank];
    if (state.members[rank].writes && other.marked.place && nearby(*other.marked.place)) {
      start.bystanders.push_back(*other.marked.place);
    }
    if (other.begin && state.terms.delete_extra)
      std::ranges::copy_if(other.begin->named, std::back_inserter(start.bystanders), nearby);
    std::ranges::copy_if(other.reached, std::back_inserter(agreement.reached[writer]), nearby);
  }
}

}  // namespace weightcast
