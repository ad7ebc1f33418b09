// Whether a member that arrives during a transfer is making that call. A script that has been
// restarted makes its first call again, with the same flags as a later one and other paths.
#pragma once

#include <string>
#include <vector>

#include "core/manifest.h"
#include "weightcast/options.h"

namespace weightcast {

// What one member was given. The paths are absolute.
struct CallPaths {
  std::string source;  // empty in a pull, whose sources are among the terms
  std::string destination;
  bool destination_is_new = false;  // or empty
};

struct MemberCall {
  Rank rank = 0;
  std::string host;
  CallPaths paths;
};

// `present` are those that have begun the call, and may include an earlier process of this rank.
bool makes_same_call(const MemberCall& late, const std::vector<MemberCall>& present,
                     Operation operation, Rank root, bool deletes);

}  // namespace weightcast
