#pragma once

namespace weightcast {

// BBR is made for long, lossy paths. Its probing keeps a link a little below its rate, and in a
// chain those losses add up. Any other choice of the administrator's stands, as does BBR on a long
// path.
void avoid_bbr_nearby(int socket);

}  // namespace weightcast
