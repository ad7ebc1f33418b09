#include "launch/launchers.h"

#include <fcntl.h>
#include <unistd.h>

#include <fmt/core.h>

#include <climits>
#include <initializer_list>
#include <utility>

#include "base/fail.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/system.h"
#include "weightcast/first_rank.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

std::optional<int> number(const Environment& environment, const char* name) {
  const auto text = environment(name);
  if (!text) return std::nullopt;
  const auto value = parse_unsigned(trim(*text));
  if (!value || *value > INT_MAX) {
    fail(ErrorCode::usage,
         fmt::format("the variable {} is '{}', which is not a number", name, *text),
         "unset it, or pass --rank, --world-size and --coordinator");
  }
  return static_cast<int>(*value);
}

// The values of those that are set, as one string.
std::string joined(const Environment& environment, std::initializer_list<const char*> names) {
  std::string text;
  for (const char* name : names) {
    if (const auto value = environment(name)) text += *value + "/";
  }
  return text;
}

// "4(x3),2" stands for three nodes with 4 tasks, and then one with 2.
std::optional<int> tasks_on_slurm_node(const Environment& environment) {
  const auto node = number(environment, "SLURM_NODEID");
  const std::string counts = environment("SLURM_STEP_TASKS_PER_NODE").value_or("");
  std::uint64_t nodes = 0;
  for (std::string_view run : split(counts, ',')) {
    if (run.ends_with(')')) run.remove_suffix(1);
    const std::size_t times = run.find("(x");
    const auto tasks = parse_unsigned(run.substr(0, times));
    const auto repeats =
        parse_unsigned(times == std::string_view::npos ? "1" : run.substr(times + 2));
    if (!node || !tasks || *tasks > INT_MAX || !repeats) break;
    nodes += *repeats;
    if (std::cmp_less(*node, nodes)) return static_cast<int>(*tasks);
  }
  return std::nullopt;
}

// The step's list of nodes is sorted, even where the user has placed each task. Empty if it is
// unknown.
std::string host_of_first_slurm_task(const Environment& environment, const std::string& nodes) {
  if (environment("SLURM_DISTRIBUTION") != "arbitrary") return parse_host_list(nodes).front();
  const auto file = environment("SLURM_HOSTFILE");
  return file && ::access(file->c_str(), R_OK) == 0 ? read_host_file(*file).front() : "";
}

// In `srun --pty bash` only task 0 has a terminal, and the other shells have ended. The tasks of a
// step that is started from there inherit the variable, and have no terminal.
bool is_typed_in_slurm_shell(const Environment& environment) {
  return environment("SLURM_PTY_PORT") && number(environment, "SLURM_TASK_PID") != ::getpid() &&
         Fd(::open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

std::optional<Launch> slurm(const Environment& environment) {
  // A batch script has a rank too, but no step. The ids at the very top are those of pseudo-steps,
  // such as the shell that salloc starts.
  constexpr std::uint64_t kFirstPseudoStep = 0xfffffff0;
  const auto step = parse_unsigned(environment("SLURM_STEP_ID").value_or(""));
  const auto nodes = environment("SLURM_STEP_NODELIST");
  if (!step || *step >= kFirstPseudoStep || !nodes || is_typed_in_slurm_shell(environment))
    return std::nullopt;
  const auto size = number(environment, "SLURM_STEP_NUM_TASKS");
  return Launch{.name = "Slurm",
                .rank = number(environment, "SLURM_PROCID"),
                .size = size ? size : number(environment, "SLURM_NTASKS"),
                .coordinator = host_of_first_slurm_task(environment, *nodes),
                .job = joined(environment, {"SLURM_JOB_ID", "SLURM_STEP_ID"}),
                .local_rank = number(environment, "SLURM_LOCALID"),
                .local_size = tasks_on_slurm_node(environment),
                .node = joined(environment, {"SLURM_NODEID"}),
                .hosts = parse_host_list(*nodes)};
}

// One member a pod. The variables are the defaults of a torchrun that has not been started.
std::optional<Launch> kubeflow(const Environment& environment) {
  const auto nodes = environment("PET_NNODES");
  if (!nodes || !environment("PET_NODE_RANK") || environment("LOCAL_RANK")) return std::nullopt;
  const char* const address = environment("PET_MASTER_ADDR") ? "PET_MASTER_ADDR" : "MASTER_ADDR";
  // An elastic job has MIN:MAX, which leaves the size open unless they are equal.
  const auto bounds = split(*nodes, ':');
  const Environment fixed = [&](const char*) { return std::string(bounds.front()); };
  return Launch{
      .name = "Kubeflow",
      .rank = number(environment, "PET_NODE_RANK"),
      .size = bounds.front() == bounds.back() ? number(fixed, "PET_NNODES") : std::nullopt,
      .coordinator = environment(address).value_or(""),
      .coordinator_variable = address,
      .job = joined(environment, {address, "PET_MASTER_PORT"}),
      .local_rank = 0,
      .local_size = 1};
}

std::optional<Launch> leader_worker_set(const Environment& environment) {
  if (!environment("LWS_GROUP_SIZE") || !environment("LWS_WORKER_INDEX")) return std::nullopt;
  return Launch{.name = "a LeaderWorkerSet",
                .rank = number(environment, "LWS_WORKER_INDEX"),
                .size = number(environment, "LWS_GROUP_SIZE"),
                .coordinator = environment("LWS_LEADER_ADDRESS").value_or(""),
                .coordinator_variable = "LWS_LEADER_ADDRESS",
                .job = joined(environment, {"LWS_LEADER_ADDRESS"}),
                .local_rank = 0,
                .local_size = 1};
}

std::optional<Launch> torchrun(const Environment& environment) {
  // A PyTorchJob sets both for each pod, and counts in WORLD_SIZE the processes that are to come.
  if (!environment("RANK") || !environment("WORLD_SIZE") || kubeflow(environment))
    return std::nullopt;
  return Launch{.name = "torchrun",
                .rank = number(environment, "RANK"),
                .size = number(environment, "WORLD_SIZE"),
                .coordinator = environment("MASTER_ADDR").value_or(""),
                .coordinator_variable = "MASTER_ADDR",
                // Not the restart count: it goes up only on the node where a worker failed.
                .job = joined(environment, {"MASTER_PORT", "TORCHELASTIC_RUN_ID"}),
                .local_rank = number(environment, "LOCAL_RANK"),
                .local_size = number(environment, "LOCAL_WORLD_SIZE"),
                .node = joined(environment, {"GROUP_RANK", "NODE_RANK"})};
}

// MPI's launchers do not say where rank 0 is, unless every rank is here.
std::optional<Launch> mpi(const Environment& environment, const char* name, const char* rank,
                          const char* size, const char* local_rank, const char* local_size) {
  if (!environment(rank)) return std::nullopt;
  Launch launch{.name = name,
                .rank = number(environment, rank),
                .size = number(environment, size),
                .coordinator = environment("MASTER_ADDR").value_or(""),
                .coordinator_variable = "MASTER_ADDR",
                .job = joined(environment, {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                                            "PMI_JOBID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}),
                .local_rank = number(environment, local_rank),
                .local_size = number(environment, local_size)};
  if (launch.size && launch.size == launch.local_size) launch.coordinator = "127.0.0.1";
  return launch;
}

std::optional<Launch> open_mpi(const Environment& environment) {
  return mpi(environment, "Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
}

// No variable tells two jobs of MPICH apart. But its helper on each node, from which the ranks
// descend, is given the address of the job's mpiexec. Empty if that helper cannot be seen.
std::string address_of_mpiexec() {
  for (auto pid = static_cast<std::uint64_t>(::getppid()); pid > 1;) {
    const std::string command = read_kernel_file(fmt::format("/proc/{}/cmdline", pid));
    const auto words = split(command, '\0');
    if (words.size() > 2 && words[0].ends_with("hydra_pmi_proxy") && words[1] == "--control-port")
      return std::string(words[2]);
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string status = read_kernel_file(fmt::format("/proc/{}/stat", pid));
    const auto fields = split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
    pid = fields.size() > 2 ? parse_unsigned(fields[2]).value_or(0) : 0;
  }
  return {};
}

std::optional<Launch> mpich(const Environment& environment) {
  // `srun --mpi=pmi2` sets the same variables, but not Hydra's own, and Slurm knows more.
  if (!environment("MPI_LOCALNRANKS") &&
      (slurm(environment) || is_typed_in_slurm_shell(environment)))
    return std::nullopt;
  auto launch =
      mpi(environment, "MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
  if (launch) launch->job += address_of_mpiexec();
  return launch;
}

std::optional<Launch> kubernetes(const Environment& environment) {
  const auto index = number(environment, "JOB_COMPLETION_INDEX");
  if (!index) return std::nullopt;
  return Launch{.name = "a Kubernetes Indexed Job", .rank = index};
}

}  // namespace

std::optional<Launch> detect_launcher(const Environment& environment) {
  if (is_switched_on(environment(kAloneVariable))) return std::nullopt;
  for (const auto detect :
       {torchrun, open_mpi, mpich, slurm, kubeflow, leader_worker_set, kubernetes}) {
    if (auto launch = detect(environment)) return launch;
  }
  return std::nullopt;
}

}  // namespace weightcast
