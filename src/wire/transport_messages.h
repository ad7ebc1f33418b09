// The messages of the transports. See wire/messages.h for the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/index_set.h"
#include "weightcast/error.h"

namespace weightcast::msg {

// ---- On a stream ----
//
//   receiver                     sender
//   OpenStream            ->                       without a Bid, only Chunks follow
//                         <-     Pool, or Fallback
//   Taken{0}              ->                       once a trial read has worked
//                         <-     Chunks, in the pool
//   Taken                 ->
//   Fallback              ->                       at any time after Pool
//                         <-     Chunks, each followed by its bytes, from the first not taken

// Why a slower transport is used. A member tells the coordinator too.
struct Fallback {
  Error why;
  bool expected = false;  // the member has no card at all, or was told to use none
};

// The card through which a receiver would read.
struct Bid {
  std::string provider;
  bool connects = false;
  std::string card;
  std::string network;
  std::string address;
  std::uint32_t stream = 0;  // of its link, so that the sender too can take its cards in turn
  std::uint32_t slots = 0;
};

struct OpenStream {
  std::uint32_t batch_bytes = 0;
  std::optional<Bid> bid;
  Fallback otherwise;  // why there is no bid
  // The latest version of the compression format that the receiver reads. 0 asks for plain bytes.
  std::uint32_t compression_version = 0;
  bool compress_always = false;
};

// Where the sender's slots can be read. Batch N lies in slot N modulo their number.
struct Pool {
  std::string address;
  std::uint64_t ticket = 0;  // without which the sender accepts no connection
  std::uint64_t key = 0;
  std::uint64_t base = 0;
};

struct Chunks {
  std::vector<ChunkHeader> headers;
  bool in_pool = false;
};

// So many more batches have been read, and their slots may be used again.
struct Taken {
  std::uint32_t batches = 0;
};

// ---- Around NCCL's pass ----

// To the coordinator: the chunks that a member has looked for on its disk and not found.
struct Lacking {
  Runs chunks;
  // The communicator that it has kept from an earlier transfer, if any.
  std::string kept_id;
  Runs kept_ranks;
};

// From the coordinator. Each of `ranks` works out the same rounds from this; see plan/rounds.h.
struct Pass {
  Runs ranks;
  Runs chunks;
  std::uint32_t round_bytes = 0;
  bool reuse = false;  // the communicator that all of them have kept
};

// A new communicator's id, from the first of the ranks by way of the coordinator to all of them.
struct Rendezvous {
  std::string id;
};

// To the coordinator: this member's part is done, or has failed. From the coordinator: it is called
// off, and why.
struct PassEnded {
  std::optional<Error> failure;
};

}  // namespace weightcast::msg
