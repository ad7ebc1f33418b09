#include "engine/collective/cargo.h"

namespace weightcast {

void load_round(Depot& depot, const PackedRound& round, std::span<char> memory,
                const Patience& patience) {
  patience.sleep_until(depot.sending.book(round.payload_bytes, Clock::now()));
  const auto using_disk = patience.activity.use_disk();
  Cursor cursor;
  std::size_t used = 0;
  for (std::size_t i = 0; i < round.chunks.size(); ++i) {
    patience.activity.step();
    const ChunkHeader header = depot.load(round.chunks[i], memory.subspan(used), cursor);
    round.write_label(memory, i, header.digest);
    used += header.length;
  }
  depot.bytes_sent += used;
  depot.transports->ledger.nccl += used;
}

ChunkList unload_round(Depot& depot, const PackedRound& round, std::span<const char> memory,
                       const IndexSet& lacking, const Patience& patience) {
  patience.sleep_until(depot.receiving.book(round.payload_bytes, Clock::now()));
  const auto using_disk = patience.activity.use_disk();
  Cursor cursor;
  ChunkList stored;
  std::size_t used = 0;
  for (std::size_t i = 0; i < round.chunks.size(); ++i) {
    const ChunkId chunk = round.chunks[i];
    const std::uint32_t length = depot.layout.extent(chunk).length;
    const auto bytes = memory.subspan(std::exchange(used, used + length), length);
    if (!lacking.contains(chunk)) continue;
    patience.activity.step();
    depot.bytes_received += length;
    depot.transports->ledger.nccl += length;
    const auto digest = round.read_label(memory, i);
    if (digest && depot.assembler().accept({.chunk = chunk, .length = length, .digest = *digest},
                                           bytes, cursor) == Assembler::Arrival::stored) {
      stored.push_back(chunk);
    }
  }
  return stored;
}

}  // namespace weightcast
