#include "engine/coordinator/agreement.h"

#include <algorithm>
#include <map>
#include <set>

#include "weightcast/text.h"
#include "wire/catalog_pages.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

constexpr std::size_t kWitnesses = 8;
constexpr std::size_t kMostKeptNamed = 32;

// The last files, since they are the last to be renamed.
std::vector<Witness> choose_witnesses(const TreeUnion::Result& merged) {
  IndexSet disputed(merged.manifest.size());
  for (const TreeUnion::Loss& loss : merged.losses) disputed.insert(loss.entry);
  std::vector<Witness> witnesses;
  for (EntryId id = merged.manifest.size(); id-- > 0 && witnesses.size() < kWitnesses;) {
    const Entry& entry = merged.manifest[id];
    if (entry.kind == EntryKind::file && !disputed.contains(id)) {
      witnesses.push_back({.path = entry.path, .size = entry.size});
    }
  }
  return witnesses;
}

}  // namespace

Agreement Drafting::agree_on(const TreeUnion::Result& merged) const {
  books.files = merged.manifest.files();
  books.bytes = merged.manifest.bytes();
  books.context.debug("{} files, {}, in chunks of {} and batches of {}", books.files,
                      format_size(books.bytes), format_size(granularity.chunk_bytes),
                      format_size(granularity.batch_bytes));
  Agreement agreement{
      .witnesses = choose_witnesses(merged), .round_bytes = round_bytes, .mark = mark};
  for (const Standing& member : books.members) {
    agreement.starts.push_back(
        {.writes = member.writes, .serves_own = member.has_files, .granularity = granularity});
  }
  agreement.reached.resize(answers.size());
  for (const Rank rank : books.ranks_where(&Standing::has_files))
    agreement.sources.push_back(answers[rank].source()->place);
  for (const Rank writer : books.ranks_where(&Standing::writes))
    protect_sources(writer, merged, agreement);
  return agreement;
}

Agreement Drafting::agree_on_pull(Catalog& catalog, Rank lister) const {
  const std::vector<Message> pages = pack_catalog(catalog);
  TreeUnion::Result listed{.manifest = std::move(catalog.manifest)};
  Agreement agreement = agree_on(listed);
  books.revision = catalog.revision;
  for (const Message& page : pages) agreement.manifest.push_back(make_frame(books.id, page));

  std::vector<Cut> cuts;
  for (const Answers& own : answers) {
    if (own.begin) cuts.insert(cuts.end(), own.begin->cuts.begin(), own.begin->cuts.end());
  }
  for (msg::Start& start : agreement.starts) {
    start.cuts = cuts;
    if (!books.members[lister].writes) start.proxy = lister;
  }
  Sourcing::Terms terms{
      .layout = std::make_shared<const Layout>(std::move(listed.manifest), granularity, cuts),
      .indivisible = catalog.indivisible(),
      .replicated = catalog.replicas.size() > 1};
  for (EntryId entry = 0; entry < catalog.hashes.size(); ++entry) {
    if (catalog.hashes[entry].kind != StatedHash::Kind::none) terms.hashed.push_back(entry);
  }
  agreement.pull = std::move(terms);
  return agreement;
}

Agreement Drafting::agree_on_union(const TreeUnion::Result& merged) const {
  for (const Entry& entry : merged.manifest.entries()) books.members[entry.owner].owns = true;
  Agreement agreement = agree_on(merged);
  for (std::string& page : pack_entries(merged.manifest.entries()))
    agreement.manifest.push_back(make_frame(books.id, msg::Entries{std::move(page)}));
  std::map<Rank, std::vector<EntryId>> lost;
  for (const TreeUnion::Loss& loss : merged.losses) lost[loss.rank].push_back(loss.listed);
  for (const auto& [loser, listed] : lost) agreement.starts[loser].lost = to_runs(listed);
  return agreement;
}

std::vector<Rank> Drafting::sources_at(Rank writer) const {
  const auto& place = answers[writer].marked.place;
  std::vector<Rank> sources = books.ranks_where(&Standing::has_files);
  std::erase_if(sources, [&](Rank rank) {
    const Standing& member = books.members[rank];
    const bool shares_site = member.in_place && member.follows.value_or(rank) == writer;
    return !shares_site && !(place && same_place(*place, answers[rank].source()->home));
  });
  return sources;
}

// Sources are only read, even a file that lost a conflict, and even by another member.
void Drafting::protect_sources(Rank writer, const TreeUnion::Result& merged,
                               Agreement& agreement) const {
  msg::Start& start = agreement.starts[writer];
  const std::vector<Rank> here = sources_at(writer);
  std::set<EntryId> spared;
  for (const Rank source : here) {
    const auto listed = merged.listed_by.find(source);
    if (source == writer || listed == merged.listed_by.end()) continue;
    spared.insert(listed->second.begin(), listed->second.end());
  }
  std::vector<Change>& kept = books.members[writer].report.changes;
  for (const TreeUnion::Loss& loss : merged.losses) {
    if (std::ranges::count(here, loss.rank) == 0) continue;
    spared.insert(loss.entry);
    if (kept.size() < kMostKeptNamed)
      kept.push_back({Change::Kind::kept, merged.manifest[loss.entry].path});
  }
  start.sources = agreement.sources;
  start.spared = to_runs({spared.begin(), spared.end()});

  // Only what may be on this writer's disks is worth sending.
  const auto nearby = [&, kernel = answers[writer].marked.kernel](const Place& place) {
    return place.kernel == kernel || place.networked ||
           answers[writer].marked.place.value_or(Place{}).networked;
  };
  for (Rank rank = 0; rank < answers.size(); ++rank) {
    const Answers& other = answers[rank];
    if (books.members[rank].writes && other.marked.place && nearby(*other.marked.place)) {
      start.bystanders.push_back(*other.marked.place);
    }
    if (other.begin && books.terms.delete_extra)
      std::ranges::copy_if(other.begin->named, std::back_inserter(start.bystanders), nearby);
    std::ranges::copy_if(other.reached, std::back_inserter(agreement.reached[writer]), nearby);
  }
}

}  // namespace weightcast
