// Where a member stands in the network: a path such as eu-west/pod2/rack7.
#pragma once

#include <string>
#include <string_view>

#include "launch/membership.h"

namespace weightcast {

// Without spaces around its levels, and without empty ones. Throws Failure (usage).
std::string clean_locality(std::string_view path);

// `given`, or else WEIGHTCAST_LOCALITY, or else Slurm's switches. Throws Failure (usage).
std::string find_locality(const std::string& given, const Environment& environment);

}  // namespace weightcast
