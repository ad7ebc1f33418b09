#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/dma_memory.h"
#include "base/pinned.h"
#include "transport/rdma/cards.h"
#include "weightcast/report.h"

namespace weightcast {

// One end of one path through a fabric, with its registered memory. Each has a domain to itself, so
// no lock is shared with another stream, and a peer's key opens nothing but this memory. One thread
// at a time may use it. Every call throws Failure (transport), after which it can only be
// destroyed.
//
// Once it is destroyed, the card no longer touches the memory.
class FabricLink : Pinned {
 public:
  enum class End : std::uint8_t { reader, target };
  static constexpr std::uint32_t kMostReads = 64;

  // `memory` must outlive this.
  FabricLink(const Card& card, std::span<char> memory, End end);
  ~FabricLink();

  // The reader's address goes to the target, whose answer goes back to the reader.
  [[nodiscard]] std::string address() const;
  msg::Pool expect(const std::string& reader);
  void connect(const msg::Pool& target);

  // Starts to copy bytes of the target's memory to the same place in ours. `tag` is below
  // kMostReads and not in use. False if the fabric is not ready, and it has to be tried again after
  // advance().
  bool read(std::uint32_t tag, std::size_t offset, std::size_t length);
  // Some providers move nothing unless both ends keep calling this. Returns the tags of the reads
  // that have ended.
  std::vector<std::uint32_t> advance();
  // Returns when advance() may have work, or after `most`. True if `socket` can be read.
  bool wait(int socket, Seconds most);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weightcast
