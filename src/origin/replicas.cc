#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>

#include "base/fail.h"
#include "base/threads.h"
#include "origin/replicas.h"

namespace weightcast {
namespace {

// Enough to tell two checkpoints of one model apart, and few enough to take no time.
constexpr std::size_t kSampledFiles = 8;
constexpr std::uint64_t kSamplesPerFile = 3;
constexpr std::uint64_t kSampleBytes = 4 << 10;

// Asks all at once. When one has answered, a silent one is not worth a long wait. Then `take` gets
// the answers in order, and may throw. `drop` hears of each failure, unless all have failed.
template <class Ask, class Take>
void ask_each(const Origins& origins, const WaitLimits& wait, const DropOrigin& drop,
              const Ask& ask, const Take& take) {
  std::atomic<Clock::time_point> deadline = Clock::time_point::max();
  const Clock::time_point began = Clock::now();
  const WaitLimits hurried{wait.silence, wait.watchdog, [&] {
                             wait.check();
                             if (Clock::now() > deadline.load())
                               fail(ErrorCode::timeout,
                                    "it is much slower to answer than the others", "");
                           }};
  std::vector<std::future<decltype(ask(0, hurried))>> answers;
  answers.reserve(origins.size());
  for (std::uint32_t i = 0; i < origins.size(); ++i) {
    answers.push_back(start_awaited([&, i] {
      auto answer = ask(i, hurried);
      const Clock::time_point now = Clock::now();
      deadline = std::min(deadline.load(), now + to_duration(kTimeToConnect) + (4 * (now - began)));
      return answer;
    }));
  }
  std::vector<std::pair<std::uint32_t, Error>> failures;
  std::exception_ptr first_failure;
  for (std::uint32_t i = 0; i < origins.size(); ++i) {
    try {
      take(i, answers[i].get());
    } catch (const Failure& failure) {
      if (failures.empty()) first_failure = std::current_exception();
      failures.emplace_back(i, failure.error());
    }
  }
  wait.check();
  if (failures.size() == origins.size()) std::rethrow_exception(first_failure);
  for (const auto& [i, error] : failures) drop(*origins[i], error);
}

std::vector<EntryId> files_and_links(const Manifest& manifest) {
  std::vector<EntryId> leaves;
  for (EntryId id = 0; id < manifest.size(); ++id) {
    if (manifest[id].kind != EntryKind::directory) leaves.push_back(id);
  }
  return leaves;
}

// Their pins, by our entries.
std::vector<Pin> match(const Catalog& ours, const Catalog& theirs, const Origin& origin) {
  if (ours.indivisible() || theirs.indivisible())
    fail(ErrorCode::source,
         "it or the source before it does not support range requests, so the two cannot be read "
         "together",
         "");
  const std::vector<EntryId> our_ids = files_and_links(ours.manifest);
  const std::vector<EntryId> their_ids = files_and_links(theirs.manifest);
  std::vector<Pin> pins(ours.manifest.size());
  for (std::size_t i = 0; i < std::max(our_ids.size(), their_ids.size()); ++i) {
    if (i >= our_ids.size()) fail_other_content(origin, theirs.manifest[their_ids[i]].path);
    const Entry& entry = ours.manifest[our_ids[i]];
    if (i >= their_ids.size()) fail_other_content(origin, entry.path);
    const Entry& twin = theirs.manifest[their_ids[i]];
    const StatedHash& hash = ours.hashes[our_ids[i]];
    const StatedHash& twin_hash = theirs.hashes[their_ids[i]];
    if (entry.path != twin.path && !(ours.single_file && theirs.single_file))
      fail_other_content(origin, std::min(entry.path, twin.path, path_less));
    if (entry.size != twin.size || entry.target != twin.target ||
        (hash.kind == twin_hash.kind && hash != twin_hash))
      fail_other_content(origin, entry.path);
    pins[our_ids[i]] = theirs.replicas.front().pins[their_ids[i]];
  }
  return pins;
}

// The two catalogs must match.
void adopt_hashes(Catalog& ours, const Catalog& theirs) {
  const std::vector<EntryId> our_ids = files_and_links(ours.manifest);
  const std::vector<EntryId> their_ids = files_and_links(theirs.manifest);
  for (std::size_t i = 0; i < our_ids.size(); ++i) {
    StatedHash& hash = ours.hashes[our_ids[i]];
    if (hash.kind == StatedHash::Kind::none) hash = theirs.hashes[their_ids[i]];
  }
}

using Samples = std::vector<std::pair<EntryId, Digest>>;

Samples take_samples(Origin& origin, const Replica& replica, const std::vector<EntryId>& files,
                     const WaitLimits& wait) {
  Samples samples;
  const auto reader = origin.open();
  for (const EntryId id : files) {
    const Pin& pin = replica.pins[id];
    const std::uint64_t length = std::min(pin.size, kSampleBytes);
    for (std::uint64_t i = 0; i < (length == pin.size ? 1 : kSamplesPerFile) && length > 0; ++i) {
      const Stretch sample{pin,
                           (pin.size - length) * i / (kSamplesPerFile - 1),
                           {static_cast<std::uint32_t>(length)}};
      Digest& found = samples.emplace_back(id, Digest{}).second;
      persist(Backoff(wait.silence), wait, [&] {
        reader->read(
            {sample}, Part::bytes, [&](const ReadChunk& chunk) { found = chunk.digest; }, wait);
      });
    }
  }
  return samples;
}

}  // namespace

void fail_other_content(const Origin& origin, const std::string& path) {
  fail_at(ErrorCode::source_changed, origin.name(),
          fmt::format("it holds other content, at {}", path),
          "check that all sources hold the same files and stay as they are, then run again");
}

void drop_differing_replicas(Catalog& catalog, const Origins& origins, const WaitLimits& wait,
                             const DropOrigin& drop) {
  if (catalog.replicas.size() < 2) return;
  std::vector<EntryId> largest = files_and_links(catalog.manifest);
  std::ranges::stable_sort(largest, std::greater<>(),
                           [&](EntryId id) { return catalog.manifest[id].size; });
  largest.resize(std::min(largest.size(), kSampledFiles));
  Origins asked;
  for (const Replica& replica : catalog.replicas) asked.push_back(origins.at(replica.source));

  std::vector<Replica> kept;
  Samples first;
  ask_each(
      asked, wait, drop,
      [&](std::uint32_t i, const WaitLimits& hurried) {
        return take_samples(*asked[i], catalog.replicas[i], largest, hurried);
      },
      [&](std::uint32_t i, const Samples& samples) {
        if (kept.empty()) first = samples;
        if (const auto odd = std::ranges::mismatch(first, samples).in1; odd != first.end())
          fail_other_content(*asked[i], catalog.manifest[odd->first].path);
        kept.push_back(std::move(catalog.replicas[i]));
      });
  catalog.replicas = std::move(kept);
}

Catalog list_replicas(const Origins& origins, const Selection& selection, const WaitLimits& wait,
                      const DropOrigin& drop) {
  if (origins.size() == 1) return origins.front()->list(selection, wait);
  Catalog catalog;
  std::map<std::uint32_t, Catalog> stated;  // by the other sources
  ask_each(
      origins, wait, drop,
      [&](std::uint32_t source, const WaitLimits& hurried) {
        return origins[source]->list(selection, hurried);
      },
      [&](std::uint32_t source, Catalog listed) {
        if (catalog.replicas.empty()) {
          catalog = std::move(listed);
          catalog.replicas.front().source = source;
          return;
        }
        catalog.replicas.push_back({source, match(catalog, listed, *origins[source])});
        stated[source] = std::move(listed);
        const auto& reached = stated[source].reached;
        catalog.reached.insert(catalog.reached.end(), reached.begin(), reached.end());
      });
  drop_differing_replicas(catalog, origins, wait, drop);
  for (const Replica& replica : catalog.replicas) {
    if (stated.contains(replica.source)) adopt_hashes(catalog, stated[replica.source]);
  }
  return catalog;
}

}  // namespace weightcast
