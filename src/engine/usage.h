#pragma once

#include "launch/membership.h"
#include "weightcast/options.h"

namespace weightcast {

// Throws Failure (usage) unless the transfer makes sense for this member.
void check_transfer(const Transfer& transfer, const Membership& membership);

}  // namespace weightcast
