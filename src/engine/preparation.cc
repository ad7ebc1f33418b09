#include "engine/preparation.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <numeric>

#include "base/strings.h"
#include "base/system.h"
#include "engine/parallelism.h"
#include "files/file_source.h"
#include "files/link.h"
#include "files/publish_lock.h"
#include "transport/nccl/gpu.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

constexpr std::size_t kItemsPerMessage = 65'536;
constexpr std::size_t kMostWarnings = 20;

// A destination that cannot be examined is found at fault later, where that fails it alone.
bool is_in_place(const Source& source, const std::string& destination) {
  try {
    return destination.empty() || Destination(destination).is(source.facts().home);
  } catch (const Failure&) {
    return false;
  }
}

CallPaths paths_of(const Transfer& transfer) {
  const auto absolute = [](const std::string& path) {
    std::error_code no_folder;
    return std::string(without_trailing_slashes(
        std::filesystem::absolute(path, no_folder).lexically_normal().native()));
  };
  CallPaths paths{.source = transfer.operation == Operation::pull ? "" : absolute(transfer.source)};
  paths.destination = transfer.destination.empty() ? paths.source : absolute(transfer.destination);
  std::error_code unreadable;
  paths.destination_is_new = !std::filesystem::exists(paths.destination, unreadable) ||
                             std::filesystem::is_empty(paths.destination, unreadable);
  return paths;
}

// Also where this member does not read it, since the same command is often given to all.
std::vector<FileIdentity> named_as_source(const Transfer& transfer) {
  std::vector<FileIdentity> places = places_named_by(transfer.source);
  for (const std::string& replica : transfer.replicas)
    std::ranges::copy(places_named_by(replica), std::back_inserter(places));
  return places;
}

std::vector<std::string> scan(Source& source, const Filter& filter, IoWatchdog& watchdog) {
  std::vector<std::string> warnings;
  std::size_t count = 0;
  source.scan(filter, watchdog, [&](std::string warning) {
    if (++count <= kMostWarnings) warnings.push_back(std::move(warning));
  });
  if (count > kMostWarnings) warnings.push_back(fmt::format("and {} more", count - kMostWarnings));
  return warnings;
}

}  // namespace

bool offers_files(const msg::Terms& terms, Rank rank, const Peer& peer) {
  if (terms.operation == Operation::pull) return false;
  if (terms.operation == Operation::broadcast) return rank == terms.root;
  // One that keeps no copy may have no GPU either.
  return peer.stores || (peer.supplies && !terms.nccl);
}

bool wants_copy(const msg::Terms& terms, Rank rank, bool stores) {
  return terms.operation == Operation::gather ? rank == terms.root : stores;
}

bool suits_nccl(Operation operation) {
  return operation == Operation::broadcast || operation == Operation::all_gather;
}

Preparation::Preparation(const Context& context, JobRunner& jobs, TransferId id,
                         const Transfer& transfer, std::shared_ptr<const PullConfig> config,
                         std::function<void(const Message&)> send)
    : context_(context),
      jobs_(jobs),
      id_(id),
      transfer_(transfer),
      config_(std::move(config)),
      terms_{.operation = transfer.operation,
             .root = static_cast<Rank>(transfer.options.root),
             .include = transfer.options.include,
             .exclude = transfer.options.exclude,
             .dry_run = transfer.options.dry_run,
             .delete_extra = transfer.options.delete_extra,
             .on_conflict = transfer.options.on_conflict,
             .sources = config_ ? config_->terms : std::vector<std::string>(),
             .hf_cache = transfer.options.hf_cache,
             .nccl = transfer.options.transport == Transport::nccl,
             .bench_mode = transfer.options.bench_mode,
             .require_all = transfer.options.require_all,
             .call_id = transfer.options.call_id},
      send_(std::move(send)) {}

void Preparation::begin(const std::shared_ptr<Transports>& transports) {
  const Rank rank = context_.rank();
  const bool stores = context_.membership.stores;
  const bool needs_gpu = terms_.nccl && (offers_files(terms_, rank, context_.roster[rank]) ||
                                         wants_copy(terms_, rank, stores));
  const bool may_advise = transfer_.options.transport == Transport::automatic &&
                          suits_nccl(terms_.operation) && context_.membership.size > 1 &&
                          !context_.membership.credentials.tls;
  const bool has_streams = context_.membership.size > 1 ||
                           transfer_.options.transport == Transport::rdma ||
                           (config_ && std::ranges::any_of(config_->origins, &Origin::vouches));
  // Loading a library or waking a GPU may take long, and says nothing of the disk.
  jobs_.run_stream(
      [this, transports, has_streams, needs_gpu, may_advise, gpu = transfer_.options.gpu,
       post = jobs_.poster()](IoWatchdog&) {
        const bool has_rdma = has_streams && !transports->probe().cards.empty();
        if (needs_gpu) require_gpu(gpu);
        post([this, has_nccl = may_advise && !has_rdma && seems_to_have_nccl()] {
          result_.has_nccl = has_nccl;
          find_source();
        });
      },
      jobs_.error_handler());
}

void Preparation::find_source() {
  msg::Begin begin{.terms = terms_,
                   .chunk_size = transfer_.options.chunk_size,
                   .limit_rate = transfer_.options.limit_rate};
  if (config_) begin.cuts = config_->cuts();
  const bool offers = offers_files(terms_, context_.rank(), context_.roster[context_.rank()]);
  jobs_.run([this, begin, offers, transfer = transfer_, config = config_](IoWatchdog&) mutable {
    const std::string& path = transfer.source;
    if (config && config->failure) throw Failure(*config->failure);
    std::vector<FileIdentity> places;
    for (const auto& origin : config ? config->origins : Origins()) {
      if (const auto place = origin->place()) places.push_back(*place);
    }
    std::shared_ptr<Source> source;
    if (offers) {
      source =
          begin.terms.operation == Operation::broadcast ? Source::open(path) : Source::find(path);
    }
    if (source) {
      begin.source = source->facts();
      begin.in_place = is_in_place(*source, transfer.destination);
    }
    begin.paths = paths_of(transfer);
    begin.has_link = link_exists(transfer.options.link);
    if (offers || config || begin.terms.delete_extra) begin.named = named_as_source(transfer);
    return [this, begin, source, places] {
      result_.origins = places;
      result_.named = begin.named;
      result_.source = source;
      result_.in_place = begin.in_place;
      send_(begin);
    };
  });
}

void Preparation::list() {
  if (!result_.source || std::exchange(scan_begun_, true)) fail_unexpected_message();
  jobs_.run([this, source = result_.source,
             filter = Filter(terms_.include, terms_.exclude)](IoWatchdog& watchdog) {
    auto warnings = scan(*source, filter, watchdog);
    return [this, warnings = std::move(warnings), pages = pack_entries(source->listing().entries()),
            home = source->home()] {
      for (const std::string& warning : warnings) send_(msg::Warning{warning});
      for (const std::string& page : pages) send_(msg::Entries{page});
      for (auto& page : in_pages(result_.source->reached(), kItemsPerMessage))
        send_(msg::Reached{std::move(page)});
      listed_ = true;
      send_(msg::Listed{home});
    };
  });
}

void Preparation::mark(const msg::Mark& order) {
  if (result_.destination || !wants_copy(terms_, context_.rank(), context_.membership.stores)) {
    fail_unexpected_message();
  }
  const SourceFacts& theirs = order.source;
  const SourceFacts ours = result_.source ? result_.source->facts() : theirs;
  if (!theirs.is_file) result_.root = theirs.attributes;
  const std::string path = transfer_.destination.empty() && !config_
                               ? default_destination(transfer_.source, ours.is_file)
                               : transfer_.destination;
  result_.link = {.path = transfer_.options.link, .displaces_folder = order.link_in_use};
  // A group could wait for one that waits for it on another node.
  const bool takes_turns = terms_.hf_cache && context_.membership.size == 1 && !terms_.dry_run;
  const std::uint64_t job = chain({.low = context_.group}, {.low = id_}).low;
  jobs_.run([this, path, ours, theirs, job, has_source = result_.source != nullptr, terms = terms_,
             rank = context_.rank(), link = result_.link, takes_turns, config = config_,
             origins = result_.origins, post = jobs_.poster()](IoWatchdog& watchdog) {
    const Warn warn = [&](std::string text) {
      post([this, text = std::move(text)] { send_(msg::Warning{text}); });
    };
    auto destination = std::make_shared<Destination>(
        config && config->cache_of ? config->cache_of->folder_in(path) : path);
    if (std::ranges::any_of(origins,
                            [&](const FileIdentity& place) { return destination->is(place); })) {
      fail_at(ErrorCode::usage, destination->path(), "the destination is the source",
              "choose another destination");
    }
    FileIdentitySet sources;
    sources.insert(origins);
    sources.insert({ours.place, theirs.place});
    destination->refuse_inside(sources);
    check_link_path(link, *destination, has_source ? &ours : nullptr, warn);
    const bool sees_source =
        terms.operation == Operation::broadcast && destination->is(theirs.home);
    if (takes_turns) {
      destination = mark_in_turn(destination->path(), job, rank, watchdog, warn);
    } else if (!sees_source && !terms.dry_run) {
      destination->mark(job, rank);
    }
    return [this, destination, sees_source] {
      result_.destination = destination;
      send_(msg::Marked{.kernel = kernel_identity(),
                        .place = destination->place(),
                        .sees_source = sees_source,
                        .path = destination->path()});
    };
  });
}

void Preparation::look() {
  if (!result_.destination) fail_unexpected_message();
  jobs_.run([this, destination = result_.destination, reuses = !transfer_.options.reuse.empty(),
             in_place = result_.in_place,
             rehearses = terms_.bench_mode != BenchMode::none](IoWatchdog&) {
    const msg::Looked looked{
        .marks = destination->marked() ? to_runs(destination->look()) : Runs(),
        .may_reuse = !rehearses && (reuses || (!in_place && destination->has_content()))};
    return [this, looked] { send_(looked); };
  });
}

void Preparation::compare(const msg::Compare& order) {
  if (!listed_ || hashers_left_ > 0) fail_unexpected_message();
  check_granularity(order.granularity, 0);
  struct Work {
    std::vector<EntryId> files;
    std::atomic<std::size_t> next = 0;
  };
  const auto work = std::make_shared<Work>();
  work->files = from_runs(order.listed, result_.source->listing().size());
  hashers_left_ = disk_workers(transfer_.options);
  for (std::size_t i = 0; i < hashers_left_; ++i) {
    jobs_.run([this, work, source = result_.source,
               chunk_bytes = order.granularity.chunk_bytes](IoWatchdog& watchdog) {
      Cursor cursor;
      const auto hashed = std::make_shared<decltype(hashed_)>();
      for (std::size_t at = work->next++; at < work->files.size(); at = work->next++) {
        (*hashed)[work->files[at]] =
            hash_file(*source, work->files[at], chunk_bytes, cursor, watchdog);
      }
      return [this, hashed] {
        hashed_.merge(*hashed);
        if (--hashers_left_ == 0) send_fingerprints();
      };
    });
  }
}

void Preparation::send_fingerprints() {
  std::vector<Digest> fingerprints;
  fingerprints.reserve(hashed_.size());
  for (const auto& [listed, digests] : hashed_) {
    fingerprints.push_back(std::accumulate(digests.begin(), digests.end(), Digest{}, chain));
  }
  for (auto& page : in_pages(fingerprints, kItemsPerMessage)) {
    send_(msg::Fingerprints{std::move(page)});
  }
}

std::string Preparation::path_in_use() const {
  if (config_) {
    const std::string source = without_secrets(transfer_.source);
    return result_.destination ? source + " or " + result_.destination->path() : source;
  }
  const bool has_own_destination = !transfer_.destination.empty() && result_.destination;
  if (!has_own_destination) return transfer_.source;
  return result_.source ? transfer_.source + " or " + transfer_.destination : transfer_.destination;
}

}  // namespace weightcast
