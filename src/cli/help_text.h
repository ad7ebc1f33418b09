// The prose of --help.
#pragma once

namespace weightcast::cli {

inline constexpr const char* kAbout =
    "weightcast puts model weights, checkpoints and data sets on every node of a cluster.";

inline constexpr const char* kMainExamples = R"(Examples:
  weightcast broadcast ./model /tmp/copies --local 4     try it on this machine
  weightcast broadcast /data/model --hosts 'gpu[01-16]'  over ssh
  srun weightcast all-gather /nvme/ckpt/step-100         under a launcher
  srun weightcast pull hf://org/model /nvme/model        one download for all nodes

A transfer runs one process on each node, or one for each task of a job. These processes are the
members of a group, and their ranks count from 0.

Run 'weightcast COMMAND --help' for a command's options.)";

inline constexpr const char* kBroadcastExamples = R"(Examples:
  weightcast broadcast /data/model --hosts 'gpu[01-16]'
  weightcast broadcast ./model /tmp/copies --local 4
  srun weightcast broadcast /shared/model /nvme/model
  weightcast broadcast /data/model --rank 1 --world-size 8 --coordinator gpu01
  weightcast broadcast /ckpt/step-200 --reuse /ckpt/latest --link /ckpt/latest --keep 3 --hostfile hosts
)";

inline constexpr const char* kAllGatherExamples = R"(Examples:
  srun weightcast all-gather /nvme/ckpt/step-100 --require-all --link /nvme/ckpt/latest
  weightcast all-gather /nvme/shards /nvme/whole --hosts 'gpu[01-16]' --exclude '*.tmp'
)";

inline constexpr const char* kGatherExamples = R"(Examples:
  weightcast gather /nvme/ckpt/step-100 /archive/step-100 --hosts 'gpu[01-16]'
  srun weightcast gather /nvme/logs /shared/logs --on-conflict first
)";

inline constexpr const char* kPullExamples =
    R"(A SOURCE is hf://[datasets/]ORG/REPO[@REVISION][/PATH], s3://BUCKET/PREFIX, an http(s)://
file, weightcast://HOST[:PORT]/PATH (an agent), or a path that the members can read. With no group,
it works alone.

Examples:
  weightcast pull hf://openai-community/gpt2 ./gpt2 --include '*.safetensors' --include '*.json'
  srun weightcast pull hf://openai-community/gpt2 --hf-cache
  weightcast pull hf://openai-community/gpt2 /models/gpt2 --via localhost
  weightcast pull s3://models/llama /nvme/llama --hosts 'gpu[01-16]'
  weightcast pull weightcast://gpu01/nvme/llama weightcast://gpu02/nvme/llama /nvme/llama
)";

inline constexpr const char* kRunExamples = R"(Examples:
  weightcast run spec.json >result.json
  weightcast run - --no-rename <spec.json)";

inline constexpr const char* kAgentExamples =
    R"(It also answers /healthz and /metrics on its port, and stops on SIGTERM.

Examples:
  weightcast agent --cache /nvme/weightcast --cache-size 2T --peers 'gpu[01-16]' --hub 8090
  weightcast agent --export /nvme/models
  weightcast agent --export /models /datasets --listen 10.0.0.5:18080 --no-auth)";

inline constexpr const char* kCacheExamples =
    R"(list shows what is cached. warm downloads a source before it is needed. pin does the same, and keeps
the files until unpin. remove deletes them from the cache.

Examples:
  weightcast cache list --all-peers
  weightcast cache pin hf://openai-community/gpt2 --include '*.json' --include '*.safetensors'
  weightcast cache remove hf://openai-community/gpt2 --via gpu07)";

inline constexpr const char* kOnceExamples =
    R"(The command follows '--'. Every rank of the node exits with its status. With no launcher, it just
runs.

Examples:
  srun --ntasks-per-node=8 sh -c 'weightcast once -- tar -xf data.tar -C /nvme && python train.py'
  mpirun -n 16 weightcast once -- pip install --user -r requirements.txt)";

inline constexpr const char* kPublishExamples =
    R"(DIR may be a link that is pointed at each new checkpoint, a folder in which folders such as step-100
appear, or a folder whose files are replaced. It runs until it is stopped.

Examples:
  weightcast publish /ckpt/latest
  weightcast publish /runs/7/checkpoints --port 29801)";

inline constexpr const char* kSubscribeExamples =
    R"(It writes each version to DIR/VERSION and points the link DIR/latest at it. Then it runs the command
that follows '--', if there is one, with WEIGHTCAST_VERSION and WEIGHTCAST_PATH set. It ends when
the publisher is stopped, and waits for one that has crashed.

Examples:
  weightcast subscribe trainer /nvme/weights --keep 2
  weightcast subscribe trainer:29801 /dev/shm/weights --keep 2 -- ./reload.sh)";

inline constexpr const char* kTokenHelp =
    "A file with the shared secret (default: WEIGHTCAST_TOKEN, or ~/.config/weightcast/token)";

inline constexpr const char* kStatusExamples = R"(Examples:
  weightcast status --watch
  weightcast status gpu01:29700 --json)";

inline constexpr const char* kBenchExamples =
    R"(It prints the table of nccl-tests, and touches no file but its own. K, M and G are powers of 1,024.

Examples:
  weightcast bench --local 4 -e 64M
  srun weightcast bench /nvme --operation broadcast --operation all_gather -b 1M -e 8G -f 2
  weightcast bench --bottleneck /nvme --hosts 'gpu[01-16]')";

inline constexpr const char* kDoctorExamples = R"(Examples:
  weightcast doctor /nvme
  srun weightcast doctor --json)";

inline constexpr const char* kCompletionExamples =
    R"sh(The Debian package and 'make install' put both in place. Otherwise:

Examples:
  source <(weightcast completion bash)
  weightcast completion zsh >"$fpath[1]/_weightcast")sh";

inline constexpr const char* kTransferNotes = R"(
Without --hosts, --hostfile, --local or --rank, the members are the tasks of the job that runs this:
Slurm's srun, torchrun, Open MPI, MPICH, Kubeflow, a LeaderWorkerSet or a Kubernetes Indexed Job.

Exit status:
  0  every member has the files        2  wrong usage
  1  this member or the job failed     3  this member is complete, but another failed)";

}  // namespace weightcast::cli
