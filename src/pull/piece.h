// One stream's job: some chunks from an origin into the destination.
#pragma once

#include "origin/origin.h"
#include "store/chunk_store.h"

namespace weightcast {

// An origin as one stream uses it.
struct OriginHandle {
  std::shared_ptr<Origin> origin;
  std::shared_ptr<const std::vector<Pin>> pins;     // by entry
  std::shared_ptr<OriginReader> reader;             // opened on first use
  std::shared_ptr<const msg::DeltaRequest> deltas;  // null if none are to be asked for

  // Gives each chunk's number too. Blocks, and throws as an Origin does.
  void read(const Layout& layout, const ChunkList& chunks, Part part, const WaitLimits& wait,
            const std::function<void(ChunkId, const ReadChunk&)>& take);
};

struct Piece {
  ChunkList chunks;
  OriginHandle source;
  std::optional<OriginHandle> reference;  // whose digests the source's bytes have to match
  std::size_t owed = 0;                   // how many of the chunks were in the member's share

  // What became of it.
  std::exception_ptr failure;
  bool reference_failed = false;
  std::size_t fetched = 0;
  Clock::time_point began = Clock::now();
  Clock::time_point last_progress = began;

  // Blocks, and keeps any failure.
  void fetch(ChunkStore& store, const WaitLimits& wait,
             const std::function<void(Delivery)>& deliver);
};

// For a dry run: has the store learn what each chunk would cost. Those of which the source says
// nothing count in full. Blocks.
void fetch_estimates(OriginHandle source, ChunkStore& store, const WaitLimits& wait);

}  // namespace weightcast
