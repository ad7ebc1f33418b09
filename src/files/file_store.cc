#include "files/file_store.h"

#include <filesystem>

#include "base/memory.h"
#include "base/strings.h"
#include "base/system.h"
#include "files/file_sink.h"
#include "files/link_history.h"
#include "files/publish_lock.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

// A destination that cannot be examined is found at fault later, where that fails it alone.
bool is_in_place(const FileSource& source, const std::string& destination) {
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

}  // namespace

void FileStore::describe(msg::Begin& begin, bool offers) {
  const bool pulls = transfer_.operation == Operation::pull;
  if (pulls) origins_ = setup_.locate_origins();
  if (setup_.made_source) {
    begin.source = {.path = transfer_.source,
                    .attributes = {0777 & ~process_umask(), wall_time_ns()}};
  } else if (offers) {
    source_ = transfer_.operation == Operation::broadcast ? FileSource::open(transfer_.source)
                                                          : FileSource::find(transfer_.source);
  }
  if (source_) {
    begin.source = source_->facts();
    in_use_.emplace_back(Directory::open(
        default_destination(begin.source->path, begin.source->is_file), ErrorCode::source));
    begin.in_place = in_place_ = is_in_place(*source_, transfer_.destination);
  }
  begin.base = open_base();
  begin.paths = paths_of(transfer_);
  begin.has_link = link_exists(options_.link);
  if (offers || pulls || options_.delete_extra) begin.named = named_ = named_as_source(transfer_);
}

std::optional<BaseSample> FileStore::open_base() {
  std::optional<BaseSample> found;
  for (const std::string& path : options_.reuse) {
    try {
      const auto folder = std::make_shared<FolderBase>(Directory::open(path, ErrorCode::source));
      in_use_.emplace_back(folder->folder());
      if (found || !setup_.uses_deltas) continue;
      BaseSample sample = sample_of(*folder);
      if (sample.files.empty()) continue;
      sample.names = {path, canonical_path(path, ErrorCode::source)};
      found = std::move(sample);
      base_ = folder;
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): a member may lack the folder
    }
  }
  return found;
}

Store::Listing FileStore::list(IoWatchdog& watchdog, const Warn& warn) {
  if (setup_.made_source) return {setup_.made_source};
  source_->scan(Filter(options_.include, options_.exclude), watchdog, warn);
  return {source_, source_->reached(), source_->home()};
}

msg::Marked FileStore::mark(const msg::Mark& order, std::uint64_t job, IoWatchdog& watchdog,
                            const Warn& warn) {
  const SourceFacts& theirs = order.source;
  const SourceFacts& ours = source_ ? source_->facts() : theirs;
  if (!theirs.is_file) root_ = theirs.attributes;
  link_ = {.path = options_.link, .displaces_folder = order.link_in_use};
  std::string path = transfer_.destination;
  if (setup_.folder_in) {
    path = setup_.folder_in(path);
  } else if (path.empty()) {
    path = default_destination(transfer_.source, ours.is_file);
  }

  auto destination = std::make_shared<Destination>(path);
  if (std::ranges::any_of(origins_,
                          [&](const FileIdentity& place) { return destination->is(place); })) {
    fail_at(ErrorCode::usage, destination->path(), "the destination is the source",
            "choose another destination");
  }
  FileIdentitySet sources;
  sources.insert(origins_);
  sources.insert({ours.place, theirs.place});
  destination->refuse_inside(sources);
  check_link_path(link_, *destination, source_ ? &ours : nullptr, warn);
  const bool sees_source =
      transfer_.operation == Operation::broadcast && destination->is(theirs.home);
  // Only a lone member takes turns: a group could wait for one that waits for it on another node.
  if (options_.hf_cache && setup_.alone && !options_.dry_run) {
    destination = mark_in_turn(destination->path(), job, setup_.rank, watchdog, warn);
  } else if (!sees_source && !options_.dry_run) {
    destination->mark(job, setup_.rank);
  }
  destination_ = destination;
  if (sees_source && source_ && !ours.is_file) note_transferred(source_->listing());
  if (const Directory* existing = destination->directory()) in_use_.emplace_back(*existing);
  return {.kernel = kernel_identity(),
          .place = destination->place(),
          .sees_source = sees_source,
          .path = destination->path()};
}

msg::Looked FileStore::look() {
  return {.marks = destination_->marked() ? to_runs(destination_->look()) : Runs(),
          .may_reuse = options_.bench_mode == BenchMode::none &&
                       (!options_.reuse.empty() || (!in_place_ && destination_->has_content()))};
}

std::unique_ptr<ChunkSink> FileStore::open_sink(const Orders& orders, const Layout& layout,
                                                const DigestTable& digests, IoWatchdog& watchdog) {
  if (!destination_->marked() && !options_.dry_run) fail_unexpected_message();
  const Manifest& manifest = layout.manifest();
  Policy policy{.sync = options_.sync,
                .dry_run = options_.dry_run,
                .bench_mode = options_.bench_mode,
                .delete_extra = options_.delete_extra && !in_place_,
                .filter = Filter(options_.include, options_.exclude),
                .reuse = options_.reuse,
                .root = root_,
                .in_place = in_place_ ? orders.own : IndexSet(manifest.size()),
                .spared = IndexSet(orders.start.spared, manifest.size()),
                .reached = orders.reached,
                .timeout = setup_.timeout};
  policy.sources.insert(orders.preamble.sources);
  policy.sources.insert(origins_);
  if (!orders.has_modes) policy.umask = process_umask();
  if (options_.hf_cache) policy.links_to_files = Links::follow;
  policy.undeletable.insert(orders.preamble.undeletable);
  policy.undeletable.insert(named_);
  policy.named.insert(named_);
  // A member that came late has files in place that are no longer its own to serve.
  for (EntryId id = 0; in_place_ && !orders.start.serves_own && id < manifest.size(); ++id) {
    if (source_->listing().find(manifest[id].path)) policy.spared.insert(id);
  }
  spares_files_ = !policy.spared.empty();
  // A file that has lost a conflict is nowhere else.
  const Manifest none;
  note_transferred(*spares_files_ && options_.on_conflict == OnConflict::first ? none : manifest);
  if (bypasses_page_cache(manifest))
    direct_ = std::make_shared<DirectWriter>(destination_, layout.granularity());
  return std::make_unique<FileSink>(destination_, direct_, std::move(policy), layout, digests,
                                    watchdog);
}

// Weights are about to be loaded, so they are wanted in the page cache if they fit. A network file
// system needs its cache to make large requests.
bool FileStore::bypasses_page_cache(const Manifest& manifest) const {
  if (options_.dry_run || options_.direct_io == DirectIo::never) return false;
  return options_.direct_io == DirectIo::always ||
         (manifest.bytes() > page_cache_room() && !destination_->area().tree().networked());
}

void FileStore::confirm(const msg::Confirm& confirm, IoWatchdog& watchdog) {
  if (publishes()) destination_->confirm(confirm.sentinels, setup_.timeout, watchdog);
  if (destination_->marked()) destination_->area().discard(watchdog);
}

std::optional<Error> FileStore::commit(IoWatchdog& watchdog) {
  if (!publishes()) return std::nullopt;
  point_link(link_, *destination_, options_.sync);
  with_history([&](const Warn& warn) {
    const auto transferred = [&](const std::string& path) {
      return std::ranges::binary_search(*transferred_, stable_hash(path));
    };
    add_to_link_history(link_.path, destination_->path(), transferred, watchdog, warn);
  });
  if (!spares_files_) return std::nullopt;
  try {
    destination_->remove_leftovers(watchdog);
    // Not only at the end, which a slow member may put off. Spared files are still served.
    if (!*spares_files_) destination_->area().discard(watchdog);
  } catch (const Failure& failure) {
    return failure.error();
  }
  return std::nullopt;
}

void FileStore::close(bool keep, IoWatchdog& watchdog) {
  in_use_.clear();
  if (!destination_ || !destination_->marked()) return;
  try {
    // A write that came later could reach a file that the next transfer has taken up.
    if (direct_) direct_->wait(std::nullopt, watchdog);
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): what is staged is checked anyway
  }
  if (keep && publishes()) {
    destination_->area().release(watchdog);
  } else {
    destination_->area().discard(watchdog);
  }
}

void FileStore::note_transferred(const Manifest& manifest) {
  if (link_.path.empty()) return;
  auto& hashes = transferred_.emplace();
  for (const Entry& entry : manifest.entries()) hashes.push_back(stable_hash(entry.path));
  std::ranges::sort(hashes);
}

// The copy is good whatever becomes of the history.
void FileStore::with_history(const std::function<void(const Warn&)>& use) {
  if (!publishes() || !transferred_) return;
  try {
    use([this](std::string text) { history_warnings_.push_back(std::move(text)); });
  } catch (const Failure& failure) {
    history_warnings_.push_back("--keep has left old folders: " + failure.error().message());
    transferred_.reset();
  }
}

// The history is written for a later --keep too, but only who asks for that hears of its troubles.
void FileStore::retire_versions(IoWatchdog& watchdog, const Warn& warn) {
  if (!options_.keep) return;
  with_history([&, keep = static_cast<std::size_t>(*options_.keep)](const Warn& note) {
    retire_link_history(link_.path, keep, watchdog, note);
  });
  std::ranges::for_each(history_warnings_, warn);
}

}  // namespace weightcast
