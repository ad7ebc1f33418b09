// What the sources of a spec hold.
#pragma once

#include <map>

#include "origin/origin.h"
#include "origin/sources.h"
#include "spec/spec.h"

namespace weightcast {

struct SourceFiles {
  std::shared_ptr<Origin> origin;
  std::map<std::string, Pin> pins;  // by the spec's path, of those files that it has
};

// Finds the best way to a segment's source: the disk, our own protocol, or the export routes. With
// no `files`, its path is taken as one file, which gets its own name. Blocks, and throws an
// origin's errors.
SourceFiles find_files(const Spec& spec, const Spec::Segment& segment,
                       const std::vector<std::string>& files, const AgentAccess& agents,
                       const WaitLimits& wait);

}  // namespace weightcast
