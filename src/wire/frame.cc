#include "wire/frame.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "base/codec.h"
#include "base/fail.h"
#include "core/limits.h"
#include "weightcast/text.h"
#include "wire/public_fields.h"
#include "wire/v1.h"

namespace weightcast {
namespace {

constexpr std::size_t kHashBytes = 8;

Encoder start_frame(std::size_t length) {
  if (length > limits::kMessageBytes) {
    fail(ErrorCode::limit,
         fmt::format("a message of {} is past the limit of {}", format_size(length),
                     format_size(limits::kMessageBytes)),
         "send the tree in parts");
  }
  Encoder frame;
  frame.put_fixed(length, 4);
  frame.put_fixed(~length, 4);
  return frame;
}

std::string frame_of(std::string_view body) {
  Encoder frame = start_frame(body.size() + kHashBytes);
  frame.put_raw(body);
  frame.put_fixed(stable_hash(body), kHashBytes);
  return frame.take();
}

[[noreturn]] void fail_damaged() {
  fail(ErrorCode::protocol, "a message was damaged on its way", "check the network and the memory");
}

std::string_view body_of(std::string_view rest) {
  if (rest.size() < kHashBytes) fail_damaged();
  const std::string_view body = rest.substr(0, rest.size() - kHashBytes);
  if (Decoder(rest.substr(body.size())).get_fixed(kHashBytes) != stable_hash(body)) fail_damaged();
  return body;
}

template <std::size_t... Index>
Message blank_message(std::size_t index, std::index_sequence<Index...> /*all*/) {
  static constexpr std::array kMakers{+[] { return Message(std::in_place_index<Index>); }...};
  return kMakers.at(index)();
}

}  // namespace

int protocol_version() { return kProtocolVersion; }

Frame make_frame(TransferId transfer, const Message& message, std::uint16_t version) {
  Encoder body;
  body.put(transfer);
  body.put(MessageTags::kNumbers.at(message.index()));
  body.put_raw(version == v1::kVersion
                   ? v1::encode(message)
                   : std::visit([](const auto& kind) { return encode(kind); }, message));
  return std::make_shared<const std::string>(frame_of(body.take()));
}

Frame keep_alive_frame() { return std::make_shared<const std::string>(start_frame(0).take()); }

std::size_t decode_frame_length(std::string_view header, std::size_t most) {
  Decoder decoder(header);
  const std::uint64_t length = decoder.get_fixed(4);
  if ((length ^ decoder.get_fixed(4)) != UINT32_MAX) fail_damaged();
  if (length > most) {
    fail_protocol(fmt::format("a message of {} is past the limit of {}", format_size(length),
                              format_size(most)));
  }
  return length;
}

std::optional<Envelope> decode_envelope(std::string_view rest, std::uint16_t version) {
  constexpr const auto& kNumbers = MessageTags::kNumbers;
  Decoder body(body_of(rest));
  const auto transfer = body.read<TransferId>();
  const auto index = static_cast<std::size_t>(
      std::ranges::find(kNumbers, body.read<std::uint32_t>()) - kNumbers.begin());
  if (index == kNumbers.size()) return std::nullopt;
  Message message = blank_message(index, std::make_index_sequence<kNumbers.size()>());
  if (version == v1::kVersion) {
    v1::decode(body.rest(), message);
  } else {
    std::visit([&]<class Kind>(Kind& kind) { kind = decode<Kind>(body.rest()); }, message);
  }
  return Envelope{transfer, std::move(message)};
}

void fail_unexpected_message() { fail_protocol("a peer sent a message out of turn"); }

}  // namespace weightcast
