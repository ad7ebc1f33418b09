// The seam between the engine and whatever carries the bytes from one member to another.
//
// A stream moves batches one way and knows no file. Each half is driven by one thread, with
// blocking calls, so that a batch is read, hashed and sent (or received, checked and written) while
// it is still in that core's cache. Each half lends its own buffers, because a fabric can only use
// memory that it has registered.
#pragma once

#include <span>
#include <vector>

#include "core/batch.h"

namespace weightcast {

class StreamHalf {
 public:
  StreamHalf() = default;
  StreamHalf(const StreamHalf&) = delete;
  StreamHalf& operator=(const StreamHalf&) = delete;
  virtual ~StreamHalf() = default;

  // From any thread. The call in progress, and every later one, fails soon.
  virtual void interrupt() = 0;
};

// Both halves throw Failure (network) once the stream is broken or interrupted.
class BatchSender : public StreamHalf {
 public:
  // A buffer of the transfer's batch size, which is the caller's until send().
  virtual std::span<char> lend() = 0;
  // The chunks' bytes lie back to back at the start of the lent buffer.
  virtual void send(const std::vector<ChunkHeader>& headers) = 0;
};

class BatchReceiver : public StreamHalf {
 public:
  // The payload is valid until the next call, and is as long as the headers say. Nothing else about
  // the batch has been checked. Throws Failure (protocol) if it would not fit the batch size.
  virtual Batch receive() = 0;
};

}  // namespace weightcast
