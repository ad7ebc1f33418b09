#pragma once

#include "core/catalog.h"
#include "files/receipts.h"
#include "store/chunk_store.h"

namespace weightcast {

struct KnownDigests {
  IndexSet on_record;  // chunks whose digests a receipt has already
  IndexSet proven;     // entries whose digests are known to go with their origin's hash
};

// Finds digests for the bytes that a destination has already, without asking their origin: in
// receipts, or else from a file that has the hash or the ETag that its origin states. `receipts`
// may be null. Blocks.
KnownDigests find_known_digests(ChunkStore& store, const Catalog& catalog, Receipts* receipts,
                                std::size_t workers, IoWatchdog& watchdog);

}  // namespace weightcast
