#include "pull/file_checker.h"

#include "base/fail.h"
#include "origin/retry.h"

namespace weightcast {
namespace {

constexpr std::size_t kChunksPerCheck = 256;

[[noreturn]] void fail_check(const ChunkStore& store, EntryId entry, std::string cause) {
  fail_at(ErrorCode::source_changed, store.layout.manifest()[entry].path, std::move(cause),
          "check the sources and any proxy before them, then run again");
}

}  // namespace

Sha start_hash(const StatedHash& stated, std::uint64_t size) {
  if (stated.kind == StatedHash::Kind::sha256) return Sha(Sha::Kind::sha256);
  constexpr std::size_t kSha1Digits = 40;
  Sha sha(stated.hex.size() == kSha1Digits ? Sha::Kind::sha1 : Sha::Kind::sha256);
  sha.add(fmt::format("blob {}", size) + '\0');
  return sha;
}

FileChecker::FileChecker(JobRunner& jobs, std::shared_ptr<ChunkStore> store,
                         std::shared_ptr<const Catalog> catalog, OriginFetcher& fetcher,
                         std::size_t workers, Handlers handlers)
    : jobs_(jobs),
      store_(std::move(store)),
      catalog_(std::move(catalog)),
      fetcher_(fetcher),
      idle_workers_(workers),
      handlers_(std::move(handlers)) {}

void FileChecker::check(EntryId entry) {
  if (!files_.try_emplace(entry, Progress{.next = store_->layout.chunks_of(entry).first}).second)
    return;
  ready_.push_back(entry);
  start_jobs();
}

void FileChecker::on_held(const ChunkList& chunks) {
  for (const ChunkId chunk : chunks) {
    const auto file = files_.find(store_->layout.extent(chunk).entry);
    if (file != files_.end() && file->second.next == chunk &&
        std::exchange(file->second.waiting, false))
      ready_.push_back(file->first);
  }
  start_jobs();
}

void FileChecker::start_jobs() {
  while (idle_workers_ > 0 && !ready_.empty() && !jobs_.stopped() && !fetcher_.reference_rests()) {
    const EntryId entry = ready_.front();
    ready_.pop_front();
    advance(entry);
  }
}

void FileChecker::advance(EntryId entry) {
  Progress& file = files_.at(entry);
  const Run run = store_->layout.chunks_of(entry);
  const bool has_hash = catalog_->hashes[entry].kind != StatedHash::Kind::none;
  const std::optional<OriginHandle> reference = has_hash ? std::nullopt : fetcher_.reference();
  if (reference && std::exchange(file.reference, reference->origin) != reference->origin)
    file.next = run.first;
  ChunkList chunks;
  while (file.next < run.first + run.count && chunks.size() < kChunksPerCheck &&
         handlers_.holds(file.next))
    chunks.push_back(file.next++);
  const bool last = file.next == run.first + run.count;
  file.waiting = chunks.empty() && !last;
  if (file.waiting) return;
  --idle_workers_;
  if (has_hash) {
    hash(entry, chunks, last);
  } else {
    compare(entry, chunks, last, reference);
  }
}

void FileChecker::hash(EntryId entry, const ChunkList& chunks, bool last) {
  const StatedHash& stated = catalog_->hashes[entry];
  std::optional<Sha>& state = files_.at(entry).sha;
  if (!state) state = start_hash(stated, store_->layout.manifest()[entry].size);
  jobs_.run([this, store = store_, entry, chunks, last, stated,
             sha = *state](IoWatchdog& watchdog) mutable {
    Cursor cursor;
    for (const ChunkId chunk : chunks) {
      watchdog.step();
      const Content content =
          store->sink().read(chunk, cursor.buffer(store->layout.extent(chunk).length), cursor);
      if (content.hole) std::ranges::fill(content.bytes, 0);
      sha.add(content.bytes);
    }
    if (last && sha.finish() != stated.hex)
      fail_check(*store, entry,
                 fmt::format("what arrived does not have the hash that its origin states, {}",
                             stated.hex));
    return [this, entry, last] { on_job_done(entry, last); };
  });
}

void FileChecker::compare(EntryId entry, const ChunkList& chunks, bool last,
                          std::optional<OriginHandle> reference) {
  jobs_.run_stream(
      [this, store = store_, entry, chunks, last, reference = std::move(reference),
       post = jobs_.poster()](IoWatchdog& watchdog) mutable {
        const Clock::time_point began = Clock::now();
        bool differs = false;
        std::exception_ptr failure;
        try {
          if (reference) {
            reference->read(store->layout, chunks, Part::digest,
                            WaitLimits::until_stopped(kTimeToConnect, watchdog),
                            [&](ChunkId chunk, const ReadChunk& read) {
                              differs = differs || store->digests.find(chunk) != read.digest;
                            });
          }
        } catch (const Failure&) {
          failure = std::current_exception();
        }
        // Outside the handler, so that the loop is the exception's only owner.
        if (failure) {
          post([this, entry, count = static_cast<ChunkId>(chunks.size()),
                origin = reference->origin, failure = std::move(failure), began] {
            files_.at(entry).next -= count;
            fetcher_.on_reference_failed(*origin, failure, Clock::now() - began);
            on_job_done(entry, false);
          });
          return;
        }
        if (differs)
          fail_check(
              *store, entry,
              "a source that has been lost held other content here than the one that took over");
        post([this, entry, last] { on_job_done(entry, last); });
      },
      handlers_.on_error);
}

void FileChecker::on_job_done(EntryId entry, bool last) {
  ++idle_workers_;
  if (last) {
    files_.erase(entry);
  } else {
    ready_.push_back(entry);
  }
  start_jobs();
  if (idle()) handlers_.on_idle();
}

}  // namespace weightcast
