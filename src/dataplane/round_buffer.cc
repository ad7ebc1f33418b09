#include "dataplane/round_buffer.h"

namespace weightcast {

void load_round(ChunkStore& store, const PackedRound& round, std::span<char> memory,
                const WaitLimits& wait) {
  wait.sleep_until(store.sending.book(round.payload_bytes, Clock::now()));
  const auto using_disk = wait.watchdog.use_disk();
  Cursor cursor;
  std::size_t used = 0;
  for (std::size_t i = 0; i < round.chunks.size(); ++i) {
    wait.watchdog.step();
    const ChunkHeader header = store.load(round.chunks[i], memory.subspan(used), cursor);
    round.write_label(memory, i, header.digest);
    used += header.length;
  }
  store.bytes_sent += used;
  store.transports->stats.nccl += used;
}

ChunkList unload_round(ChunkStore& store, const PackedRound& round, std::span<const char> memory,
                       const IndexSet& lacking, const WaitLimits& wait) {
  wait.sleep_until(store.receiving.book(round.payload_bytes, Clock::now()));
  const auto using_disk = wait.watchdog.use_disk();
  Cursor cursor;
  ChunkList stored;
  std::size_t used = 0;
  for (std::size_t i = 0; i < round.chunks.size(); ++i) {
    const ChunkId chunk = round.chunks[i];
    const std::uint32_t length = store.layout.extent(chunk).length;
    const auto bytes = memory.subspan(std::exchange(used, used + length), length);
    if (!lacking.contains(chunk)) continue;
    wait.watchdog.step();
    store.bytes_received += length;
    store.transports->stats.nccl += length;
    const auto digest = round.read_label(memory, i);
    if (digest && store.sink().accept({.chunk = chunk, .length = length, .digest = *digest}, bytes,
                                      cursor) == FileSink::Arrival::stored) {
      stored.push_back(chunk);
    }
  }
  return stored;
}

}  // namespace weightcast
