#pragma once

#include <deque>
#include <map>

#include "base/checksums.h"
#include "member/job_runner.h"
#include "pull/origin_fetcher.h"

namespace weightcast {

// Starts the hash that an origin states for a file of this size.
Sha start_hash(const StatedHash& stated, std::uint64_t size);

// Checks whole files against what their origin says of them. A hash follows each file as it
// arrives, so that little is left to do at the end. A file that has none is compared with the
// digests of one reference origin, from its first chunk to its last. A mismatch goes to `on_error`,
// as source_changed.
class FileChecker {
 public:
  struct Handlers {
    std::function<bool(ChunkId)> holds;
    std::function<void()> on_idle;
    OnError on_error;
  };

  // Must live as long as `jobs`. `fetcher` names the reference origin, and judges its failures.
  FileChecker(JobRunner& jobs, std::shared_ptr<ChunkStore> store,
              std::shared_ptr<const Catalog> catalog, OriginFetcher& fetcher, std::size_t workers,
              Handlers handlers);

  void check(EntryId entry);
  void on_held(const ChunkList& chunks);
  // To be called too when the fetcher's sources have changed.
  void start_jobs();

  [[nodiscard]] bool idle() const { return files_.empty(); }

 private:
  struct Progress {
    ChunkId next = 0;
    bool waiting = false;  // for that chunk
    std::optional<Sha> sha;
    std::shared_ptr<Origin> reference;  // of the chunks before `next`
  };

  void advance(EntryId entry);
  void hash(EntryId entry, const ChunkList& chunks, bool last);
  void compare(EntryId entry, const ChunkList& chunks, bool last,
               std::optional<OriginHandle> reference);
  void on_job_done(EntryId entry, bool last);

  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  std::shared_ptr<const Catalog> catalog_;
  OriginFetcher& fetcher_;
  std::size_t idle_workers_;
  Handlers handlers_;
  std::map<EntryId, Progress> files_;
  std::deque<EntryId> ready_;
};

}  // namespace weightcast
