// What this machine can use, and why not the rest.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "weightcast/error.h"

namespace weightcast {

struct Diagnosis {
  struct Item {
    std::string name;
    std::string summary;  // the facts, for people
    std::vector<std::pair<std::string, std::variant<std::string, std::uint64_t>>> facts;
    std::optional<Error> problem;  // why it cannot be used, and what to do
  };

  struct Section {
    // "transports", "interfaces", "rdma_devices", "libfabric", "gpus", "nccl", "libcurl",
    // "compression", "limits" or "disks".
    std::string key;
    std::string title;
    std::vector<Item> items;
  };

  std::string host;
  std::vector<Section> sections;
};

// Loads libfabric, CUDA and NCCL where they are installed, so it may take seconds. It changes
// nothing and talks to no other machine. Free space is that of `folders`, or of the current one.
Diagnosis diagnose(const std::vector<std::string>& folders = {});

}  // namespace weightcast
