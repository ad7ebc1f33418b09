// A version as the subscriber that runs a node's stream hands it to each of the node's subscribers.
#pragma once

#include "base/thread_pool.h"
#include "engine/pubsub/host_memory.h"
#include "live/version.h"
#include "net/channel.h"

namespace weightcast {

// The subscriber's end. Immutable, so any thread may read it.
struct LeasedVersion {
  VersionInfo info;
  std::shared_ptr<const TensorTable> table;
  std::vector<Digest> digests;  // by item
  TensorSelection::Offsets offsets;
  std::shared_ptr<const MemoryLease> memory;

  // Blocks. `earlier` may be null. Throws Failure, with the code `network` if the other end is
  // gone.
  static std::shared_ptr<const LeasedVersion> take(const std::string& socket,
                                                   const TensorSelection& selection,
                                                   const LeasedVersion* earlier,
                                                   const WaitLimits& wait);
};

// `earlier` may be null. A stream offers only versions of the last publisher that it has heard.
inline bool is_after(const VersionId& id, const LeasedVersion* earlier) {
  return id.run != 0 && (earlier == nullptr || id.run != earlier->info.id.run ||
                         id.sequence > earlier->info.id.sequence);
}

// The other end. Thread-safe. Jobs hold it by shared pointer.
class Lessor {
 public:
  Lessor(std::shared_ptr<SharedAllocator> allocator, std::size_t helpers)
      : allocator_(std::move(allocator)), helpers_(helpers) {}

  void offer(VersionPtr version);
  // Puts the last that was offered in place, and sends it. Blocks.
  void serve(const Channel& channel, Seconds timeout);

 private:
  [[nodiscard]] VersionPtr offered();
  Fd put_in_place(const Version& version);

  std::shared_ptr<SharedAllocator> allocator_;
  std::size_t helpers_;
  ThreadPool pool_;
  std::mutex offering_;
  VersionPtr offered_;
  std::mutex placing_;  // for each Image's memory
};

}  // namespace weightcast
