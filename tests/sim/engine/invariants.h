#pragma once

#include "scenario.h"

namespace weightcast::sim {

// What must hold whatever happens. Each check throws std::logic_error.
class Invariants {
 public:
  explicit Invariants(const Script& script);

  // No wrong byte is published, nor only some of the files, and nothing is removed that should
  // stay.
  void check_folders_of(Rank rank) const;
  // A member that is told it has its copy has all of it. One that `must_succeed` is told so.
  void check_report(Rank rank, const Call& call, const Report& report, bool must_succeed) const;

 private:
  void check_folder(const MemoryFolder& folder, const Call& call, bool is_source,
                    bool is_destination) const;

  const Script& script_;
  std::map<const MemoryFolder*, MemoryFolder::Files> at_first_;
};

}  // namespace weightcast::sim
