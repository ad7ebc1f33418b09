#pragma once

#include "store/memory_store.h"

namespace weightcast::sim {

// For groups whose copies would not fit in memory: it compares each chunk with `content`, keeps
// none, and publishes `content` itself. All three must outlive it. It throws std::logic_error on a
// wrong byte.
std::unique_ptr<ChunkSink> make_checking_sink(const Layout& layout,
                                              const MemoryFolder::Files& content,
                                              MemoryFolder& destination);

}  // namespace weightcast::sim
