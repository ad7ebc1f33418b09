#pragma once

#include "net/socket.h"
#include "wire/connection.h"

namespace weightcast {

// Over an authenticated socket. It is lost once nothing has been heard for `silence_limit`.
std::unique_ptr<Connection> make_connection(EventLoop& loop, Socket socket, Seconds silence_limit);

}  // namespace weightcast
