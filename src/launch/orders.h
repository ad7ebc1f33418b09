// What rank 0 tells the members that it starts: an invitation, then each order, a line each on
// their standard input. So neither the token nor any of the user's text is ever on a command line,
// and when rank 0 dies, however it dies, their input ends.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launch/membership.h"
#include "weightcast/bench.h"

namespace weightcast {

struct Invitation {
  Membership membership;
  GroupOptions options;
  // "NAME=VALUE" for NCCL's and libfabric's settings, since a remote shell passes on none.
  std::vector<std::string> settings;
};

// One of the two.
struct Order {
  std::optional<Transfer> transfer;
  std::optional<BenchOptions> bench;
};

// What all members of rank 0's group have in common.
Invitation invitation_from(const Membership& leader, const GroupOptions& options,
                           const Contact& contact);

// This process's, for the members that it starts.
std::vector<std::string> fabric_settings();
// Leaves those alone that are set already. No other thread may be running.
void adopt_settings(const std::vector<std::string>& settings);

// Each gives a line of ASCII, with its line feed.
std::string write_invitation(const Invitation& invitation);
std::string write_order(const Order& order);

// Both throw Failure (protocol).
Invitation read_invitation(std::string_view line);
Order read_order(std::string_view line);

}  // namespace weightcast
