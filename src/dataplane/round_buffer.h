// Between a round's memory and a member's files. Both block, and throw Failure.
#pragma once

#include "plan/rounds.h"
#include "store/chunk_store.h"

namespace weightcast {

void load_round(ChunkStore& store, const PackedRound& round, std::span<char> memory,
                const WaitLimits& wait);

// Returns the chunks that it has stored. A damaged one is left for the ChunkScheduler.
ChunkList unload_round(ChunkStore& store, const PackedRound& round, std::span<const char> memory,
                       const IndexSet& lacking, const WaitLimits& wait);

}  // namespace weightcast
