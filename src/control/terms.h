// What follows from the terms of a transfer, for rank 0 and the members alike.
#pragma once

#include <string>

#include "wire/messages.h"

namespace weightcast {

// All but the sources of a pull.
msg::Terms terms_of(const Transfer& transfer);

// Whether a member lists files in this transfer, and whether it wants a copy.
bool offers_files(const msg::Terms& terms, Rank rank, const Peer& peer);
bool wants_copy(const msg::Terms& terms, Rank rank, const Peer& peer);
bool suits_nccl(Operation operation);

// A member's command as the user would have typed it, for messages.
std::string spell(const msg::Terms& terms);
std::string spell(const CallPaths& paths);

}  // namespace weightcast
