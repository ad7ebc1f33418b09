// A member's command as the user would have typed it, for messages.
#pragma once

#include <string>

#include "wire/messages.h"

namespace weightcast {

std::string spell(const msg::Terms& terms);
std::string spell(const CallPaths& paths);

}  // namespace weightcast
