// The objects of a simulated cache. All agents read the one true copy, so a thousand need no more
// memory than one, and what they write is only compared with it.
#pragma once

#include "bandwidth.h"
#include "swarm/swarm_member.h"
#include "world.h"

namespace weightcast::sim {

inline constexpr std::uint32_t kObjectChunk = 4096;

struct TrueObject {
  TrueObject(std::uint64_t number, std::string content);

  const std::string bytes;
  const ObjectId id;
  const Layout layout;
};

using TrueObjectPtr = std::shared_ptr<const TrueObject>;

// `before_read` may throw, as a damaged file's reading does. `base` may be null.
std::shared_ptr<ChunkStore> fake_held_object(const TrueObjectPtr& object, const TrueObjectPtr& base,
                                             Task before_read);
std::shared_ptr<ChunkStore> fake_wanted_object(const TrueObjectPtr& object,
                                               const TrueObjectPtr& base);
// It aborts at a wrong byte, and if it is finished without all chunks.
std::shared_ptr<SinkFactory> fake_object_destination(TrueObjectPtr object, Task on_finished);

// `book` sends so many bytes from the origin, and says when they have arrived.
std::unique_ptr<OriginDownload> fake_download(Scheduler& loop, JobRunner& jobs,
                                              TrueObjectPtr object,
                                              std::shared_ptr<ChunkStore> store,
                                              std::function<Clock::time_point(std::size_t)> book,
                                              std::function<void(const Delivery&)> on_fetched);

}  // namespace weightcast::sim
