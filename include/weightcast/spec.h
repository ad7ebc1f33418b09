// Transfer specs: the JSON form in which openFuyao weight-dispatcher's controllers order a
// transfer.
#pragma once

#include <string>

#include "weightcast/options.h"
#include "weightcast/report.h"

namespace weightcast {

struct SpecOptions {
  bool rename = true;  // to `targetFinalPath`, if the spec has one
  // The spec says who the peers are, so the ways of forming a group are ignored here.
  GroupOptions group;
  // It also chooses the files, so of these only the limits, `sync` and the callbacks count.
  TransferOptions transfer;
};

struct SpecResult {
  Report report;
  std::string json;  // the result object, on one line. Its chunks all count as failed unless this
                     // member is complete
};

// Blocks. Throws Failure (usage or limit) for a spec that is malformed, naming the key. Any other
// failure is in the report.
SpecResult run_spec(std::string_view spec, const SpecOptions& options = {});
// The same for a file, or for standard input if `path` is "-".
SpecResult run_spec_file(const std::string& path, const SpecOptions& options = {});

}  // namespace weightcast
