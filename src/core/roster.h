// Who is in a group, and how to reach them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/manifest.h"
#include "weightcast/report.h"

namespace weightcast {

struct InterfaceAddress {
  std::string ip;
  std::uint8_t prefix_bits = 0;
  std::uint32_t speed_mbit = 0;  // 0 for an interface with no hardware behind it
  std::uint32_t mtu = 0;
  bool management = false;  // the default route, or the one that host names lead to
};

struct Contact {
  std::uint64_t network = 0;  // equal for processes that reach each other on loopback
  std::uint16_t port = 0;
  std::vector<InterfaceAddress> addresses;
  std::string only_ip;  // if it does not listen on all of them
};

struct Peer {
  std::string host;
  std::uint32_t pid = 0;
  bool stores = true;     // false on a login node, which wants no copy for itself
  bool supplies = false;  // it adds its files to a gather even if it does not store
  Contact contact;
  std::string locality;    // as the user gave it, widest part first
  std::string subnet;      // of its best address
  Seconds round_trip{};    // to rank 0, while the group was forming
  bool came_late = false;  // it joined once the group had formed
};

using Roster = std::vector<Peer>;  // by rank

// "n3 (rank 3)", or "rank 3" if its host is not known.
std::string describe(const Roster& roster, Rank rank);

}  // namespace weightcast
