// The interface between the engine and whatever carries the bytes from one process to another.
//
// A stream moves batches one way and knows no file. It runs on a Channel, which must outlive it,
// and which its owner may use for messages of its own whenever the sender has been flushed. Each
// half is driven by one thread, with blocking calls, so that a batch is read, hashed and sent (or
// received, checked and written) while it is still in that core's cache. Each half lends its own
// buffers, because a fabric can only use memory that it has registered.
//
// Every call throws Failure (network or protocol) once the stream is broken or its channel has been
// interrupted; (transport) if the user insists on a fabric that fails; and (source) if a file
// cannot be sent.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "core/batch.h"
#include "net/channel.h"

namespace weightcast {

class BatchSender : public Interface {
 public:
  // A buffer of the stream's batch size, which is the caller's until send().
  virtual std::span<char> lend(const WaitLimits& wait) = 0;
  // A payload that does not lie at the start of the lent buffer may have to be copied there.
  virtual void send(const Batch& batch, const WaitLimits& wait) = 0;
  // Some can also send a payload that lies in an open file, without a copy in this process. What
  // leaves is what the file holds then.
  [[nodiscard]] virtual bool sends_files() const { return false; }
  virtual void send_file(const std::vector<ChunkHeader>& /*headers*/, int /*file*/,
                         std::uint64_t /*offset*/, const WaitLimits& /*wait*/) {
    throw std::logic_error("this transport sends no files");
  }
  // Until this has returned, what was sent may stay where it is. So call it before any other wait.
  virtual void flush(const WaitLimits& wait) = 0;
  // For an owner that reads from the channel itself: true if the message was meant for the stream.
  virtual bool claim(const Message& /*message*/, const WaitLimits& /*wait*/) { return false; }
};

class BatchReceiver : public Interface {
 public:
  // The next batch, or a message from the sender's owner. A payload is valid until the next call,
  // and is as long as its headers say. Nothing else about the batch has been checked.
  virtual std::variant<Batch, Message> receive(const WaitLimits& wait) = 0;
};

// Holds the headers of the most chunks that a batch may have, or an error with the longest path.
inline constexpr std::size_t kStreamMessageBytes = 64 << 10;

// The length of a payload. Throws Failure (protocol) if it would not fit the stream's buffers.
inline std::size_t checked_payload_bytes(const msg::Chunks& chunks, std::size_t batch_bytes) {
  const std::size_t bytes = payload_bytes(chunks.headers);
  if (bytes > batch_bytes) fail_protocol("a batch of chunks is larger than was agreed");
  return bytes;
}

}  // namespace weightcast
