// A frame is a length, its complement, a body, and a hash of the body. TCP's own checksum lets
// through enough damage to matter at this volume, and a flipped bit in a path or in a chunk's
// number would put right bytes in the wrong place. A length of 0 is a keep-alive.
//
// The body is the transfer and the message's tag, both as varints, and then the message.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "wire/messages.h"

namespace weightcast {

inline constexpr std::size_t kFrameHeaderBytes = 8;

// Shared, so that a manifest bound for a thousand members is in memory once.
using Frame = std::shared_ptr<const std::string>;

struct Envelope {
  TransferId transfer = 0;
  Message message;
};

Frame make_frame(TransferId transfer, const Message& message,
                 std::uint16_t version = kProtocolVersion);
Frame keep_alive_frame();

// The decoders throw Failure (protocol). The length is that of all that follows the header.
std::size_t decode_frame_length(std::string_view header, std::size_t most);
// Empty for a kind of message that this release does not know, which is to be skipped.
std::optional<Envelope> decode_envelope(std::string_view rest,
                                        std::uint16_t version = kProtocolVersion);

// For a message that is well-formed but has no place here.
[[noreturn]] void fail_unexpected_message();

template <class... Kinds>
bool is_one_of(const Message& message) {
  return (std::holds_alternative<Kinds>(message) || ...);
}

template <class Kind>
const Kind& expect(const Message& message) {
  if (!std::holds_alternative<Kind>(message)) fail_unexpected_message();
  return std::get<Kind>(message);
}

}  // namespace weightcast
