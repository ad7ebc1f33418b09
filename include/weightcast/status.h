// Asking a running group how it is doing.
#pragma once

#include <string>
#include <vector>

#include "weightcast/report.h"

namespace weightcast {

struct StatusOptions {
  // HOST[:PORT] of a member's own port, such as rank 0's. That needs the group's token, which is
  // found as for GroupOptions. If empty, every group of this user on this node is asked.
  std::string address;
  std::string token;
  std::string token_file;
  bool no_auth = false;
  bool tls = false;  // encrypt even if the group does not

  bool json = false;     // one line a group
  bool verbose = false;  // a line for every member
  Seconds timeout{10};   // it can shorten the wait for members that do not answer
};

// A report for each group, ready to print. Blocks. Throws Failure if no group answers.
std::vector<std::string> query_status(const StatusOptions& options);

}  // namespace weightcast
