// What a member that writes does to its destination, before the ChunkScheduler and after.
#pragma once

#include "engine/preparation.h"
#include "store/chunk_store.h"

namespace weightcast {

// `catalog` is null except in a pull. Throws Failure (protocol).
Policy policy_for(const msg::Start& start, const ChunkStore& store,
                  const Preparation::Result& prepared, const Catalog* catalog,
                  FileIdentitySet reached, Seconds timeout);

// After publishing. It blocks, and throws if the link cannot be made. Returns why an old staging
// area could not be removed.
std::optional<Error> link_and_tidy(const FileSink& sink, const LinkOrder& link,
                                   IoWatchdog& watchdog);

}  // namespace weightcast
