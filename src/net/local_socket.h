// Connections between this user's processes on one machine. They use Linux's abstract names, of
// which a kill leaves nothing behind. Anyone can take or call such a name, so each end checks the
// other.
#pragma once

#include "net/channel.h"

namespace weightcast {

bool is_this_user(int socket);
// Does not wait for the listener. Empty unless this user listens there.
Fd connect_locally(const std::string& name);

// Both throw Failure. The descriptor, which may be empty, has to be the first that its sender says.
void send_descriptor(const Channel& channel, const Fd& descriptor);
Fd receive_descriptor(const Channel& channel, const WaitLimits& wait);

}  // namespace weightcast
