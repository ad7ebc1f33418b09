// Version 1 of the protocol, which the agents of release 0.1.0 and their clients speak. A struct is
// its fields in order, with no numbers. Only the messages that pass between those two are covered.
#pragma once

#include <string>
#include <string_view>

#include "wire/messages.h"

namespace weightcast::v1 {

inline constexpr std::uint16_t kVersion = 1;

// Both throw Failure (protocol), also for a kind of message that version 1 has no place for.
std::string encode(const Message& message);
// `message` comes in blank, and of the right kind.
void decode(std::string_view bytes, Message& message);

std::string encode(const Catalog& catalog);
void decode(std::string_view bytes, Catalog& catalog);

}  // namespace weightcast::v1
