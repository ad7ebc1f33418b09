// A CachedObject as the engine sees it: a source, a sink, or a base for deltas.
#pragma once

#include "cache/object_store.h"
#include "store/chunk_store.h"

namespace weightcast {

// `base` may be null in both.
std::shared_ptr<ChunkStore> chunks_to_serve(const std::shared_ptr<CachedObject>& object,
                                            std::shared_ptr<CachedObject> base);
std::shared_ptr<ChunkStore> chunks_to_fetch(const CachedObject& object,
                                            std::shared_ptr<CachedObject> base);

// Its finish() checks the object against `hash`, if there is one, and commits it.
std::shared_ptr<SinkFactory> sink_into(std::shared_ptr<ObjectStore> store,
                                       std::shared_ptr<CachedObject> object, StatedHash hash);

}  // namespace weightcast
