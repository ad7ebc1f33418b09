// From a spec to a pull.
#pragma once

#include "pull/pull_config.h"
#include "spec/spec.h"

namespace weightcast {

// Ranges that do not make a whole file wait in targetTempPath, in a folder of this name and a hash
// of all the ranges. Format version 1: a file for each range, named by its number. None of it is
// trusted.
inline constexpr std::string_view kParkingPrefix = ".weightcast-ranges-v1-";

struct Assignment {
  // Bytes of one of the spec's files, and who gives them.
  struct Portion {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::string source;
    // If the spec wants only a part of the file: where below the temporary path these bytes are
    // pulled to, before they are put in their place.
    std::string parked_at;
  };

  struct Target {
    Spec::File file;
    std::vector<Portion> portions;  // in order, and apart
    bool whole = true;
  };

  std::vector<Target> targets;
  bool has_gaps = false;                // some bytes of the spec's files are in no portion
  std::shared_ptr<PullConfig> config;   // its catalog may be empty
  std::vector<std::string> source_ids;  // by origin of the configuration
  std::string parking;                  // the folder of the `parked_at`
};

// Asks the sources what they hold. Blocks. Throws Failure: `usage` for a spec that contradicts
// itself, and an origin's errors.
Assignment assign(const Spec& spec, const AgentAccess& agents, const WaitLimits& wait,
                  const std::function<void(std::string)>& warn);

}  // namespace weightcast
