#pragma once

#include <optional>
#include <string>

#include "launch/membership.h"

namespace weightcast {

// What a launcher tells a process. Whatever it does not is left empty.
struct Launch {
  std::string name;
  std::optional<int> rank;
  std::optional<int> size;
  std::string coordinator;  // the host of rank 0
  std::string coordinator_variable;
  std::string job;  // the same for all ranks of one job, and different for another
  std::optional<int> local_rank;
  std::optional<int> local_size;
  std::string node;                // tells apart nodes of the launcher that are on one machine
  std::vector<std::string> hosts;  // of the job
};

// The first of torchrun, Open MPI, MPICH, a Slurm step, Kubeflow, a LeaderWorkerSet and a
// Kubernetes Indexed Job that is found, unless kAloneVariable is set.
// Throws Failure (usage) if one of its variables is malformed.
std::optional<Launch> detect_launcher(const Environment& environment);

}  // namespace weightcast
