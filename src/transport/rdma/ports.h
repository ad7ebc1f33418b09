// The RDMA devices as the kernel shows them, which needs no library.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weightcast/error.h"

namespace weightcast {

struct RdmaPort {
  std::string device;
  std::string number;
  std::string state;       // "ACTIVE", "DOWN", ...
  std::string link_layer;  // "InfiniBand" or "Ethernet"
  std::string rate;
  std::optional<Error> problem;
};

// Tests give a `root` of their own.
std::vector<RdmaPort> list_rdma_ports(const std::string& root = "/");

}  // namespace weightcast
