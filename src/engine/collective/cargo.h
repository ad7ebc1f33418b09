// Between a round's memory and a member's files. Both block, and throw Failure.
#pragma once

#include "core/rounds.h"
#include "engine/exchange/depot.h"

namespace weightcast {

void load_round(Depot& depot, const PackedRound& round, std::span<char> memory,
                const Patience& patience);

// Returns the chunks that it has stored. A damaged one is left for the Exchange.
ChunkList unload_round(Depot& depot, const PackedRound& round, std::span<const char> memory,
                       const IndexSet& lacking, const Patience& patience);

}  // namespace weightcast
