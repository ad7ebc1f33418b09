// What a caller chooses: how the group forms, and what a transfer does.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weightcast/report.h"

namespace weightcast {

// Stops a blocking call from another thread or from a signal handler. Copies share one state,
// and a request cannot be taken back.
class Cancellation {
 public:
  enum class Request : std::uint8_t { none, leave, cancel };

  // Stops the call on every member. The group stays usable once it has formed.
  void cancel() const noexcept { state_->store(Request::cancel); }
  // Takes this member out of the group for good. The others go on if they can.
  void leave() const noexcept { state_->store(Request::leave); }
  [[nodiscard]] Request request() const noexcept { return state_->load(); }

 private:
  std::shared_ptr<std::atomic<Request>> state_ =
      std::make_shared<std::atomic<Request>>(Request::none);
};

enum class LogLevel : std::uint8_t { debug, warning };

struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;
};

// The `join_timeout` to take with `or_alone`, unless the user gives one. A late pod would otherwise
// wait ten minutes for a group that has long ended.
inline constexpr Seconds kWaitBeforeGoingAlone{30};

// The first way of forming a group that applies is used: an invitation, ranks given here, `hosts`,
// `local`, then the launcher's environment (torchrun, Open MPI, MPICH, Slurm, Kubeflow, a
// LeaderWorkerSet, an Indexed Job), whose gaps `rank`, `world_size` and `coordinator` fill.
struct GroupOptions {
  std::optional<int> rank;
  std::optional<int> world_size;
  // HOST[:PORT] of rank 0. Further hosts, after commas, are where a member that comes late looks
  // for the group once rank 0 is lost.
  std::string coordinator;
  // Tells apart the groups of one launcher's job that exist at the same time.
  std::string name;

  // For members that have another way to talk. Each gives `rank` and `world_size`. Rank 0 takes
  // any free port and a fresh token, and sends both in an invitation, which is a secret. The others
  // block until they have received it. A member of such a group is never restarted.
  std::function<void(const std::string&)> send_invitation;
  std::function<std::string()> receive_invitation;
  // If false, this member stores files only as the target of a gather. Its own files are still
  // gathered, except through NCCL.
  bool keeps_copy = true;

  // This process is rank 0 and starts one member on each of these hosts. The started members
  // repeat every transfer that it runs, and end with it. See parse_host_list().
  std::vector<std::string> hosts;
  std::string rsh;  // the remote shell, split into words; ssh if empty
  // As `hosts`, with this many members in all on this machine. Rank R stores into DST/R.
  int local = 0;
  // The weightcast program that started members run. They fall back on their PATH. If this is a
  // path, a host that has neither, or another release, gets a copy of it in the user's cache.
  std::string program = "weightcast";

  bool alone = false;  // ignore the launcher, and form a group of one
  // For a pull through run_transfer(): if no group has formed by `join_timeout`, or this member
  // loses it, fetch alone. The loss of rank 0 is then no failure.
  bool or_alone = false;

  // The first that is set applies; then WEIGHTCAST_TOKEN, then ~/.config/weightcast/token.
  std::string token;
  std::string token_file;
  bool no_auth = false;
  // Encrypt what passes between members, and to agents. Every member must agree. Only TCP can be
  // encrypted, so `automatic` takes that, and `rdma` and `nccl` are refused.
  bool tls = false;

  std::vector<std::string> interfaces;  // names or subnets that may carry data; empty for all
  std::optional<PortRange> port_range;  // where members listen; any free port if unset

  // Where the status server listens, as IP[:PORT]. It has no authentication, and only reports.
  std::string status_address = "127.0.0.1:28029";

  // If at least this many have joined by `join_timeout`, they go ahead without the rest, and a
  // gather does without their files. Nor does a Group's call wait for a member that is late or
  // silent, once so many are done. 0 waits for all. Rank 0's value counts.
  int min_members = 0;
  Seconds peer_timeout{60};   // silence after which a member, or a disk, counts as dead
  Seconds join_timeout{600};  // limit on waiting for members to join, or to start a transfer

  // Called on the thread that is inside Group::form() or a transfer. The text is safe to print.
  std::function<void(LogLevel, std::string_view)> on_log;
  // Called on that thread too, many times a second. If it throws, the call is cancelled and the
  // exception reaches the caller.
  std::function<void()> on_wait;

  // Where this member stands, widest part first: "eu-west/pod2/rack7". Each byte enters each such
  // place once. If empty, WEIGHTCAST_LOCALITY applies, and then Slurm's switches.
  std::string locality;
  std::map<std::string, std::string> host_localities;  // the same for `hosts`, each without USER@
};

enum class Operation : std::uint8_t { broadcast, all_gather, gather, pull };
enum class OnConflict : std::uint8_t { error, first };
// `automatic` is RDMA between each two members for which that works, and TCP otherwise. A member
// fails if it names a transport that it cannot start. One that breaks later gives way to another.
enum class Transport : std::uint8_t { automatic, tcp, rdma, nccl };

// Lossless, and only on the wire. `automatic` compresses while a link is the limit, and stops while
// a CPU is. A link carries plain bytes if either end says `never`, and otherwise obeys an `always`.
enum class Compression : std::uint8_t { automatic, always, never };

// Whether large files are written past the page cache, which takes less CPU. `automatic` does so on
// a local disk if the files would not fit in the memory that is available.
enum class DirectIo : std::uint8_t { automatic, always, never };

// The command's name: "broadcast", "all-gather", "gather" or "pull".
std::string_view to_string(Operation operation);
// "auto", "tcp", "rdma" or "nccl".
std::string_view to_string(Transport transport);
std::string_view to_string(OnConflict choice);
// "auto", "always" or "never".
std::string_view to_string(Compression choice);
std::string_view to_string(DirectIo choice);

struct TransferOptions {
  // Every member must give the same values for these.
  int root = 0;  // who has the files in a broadcast, and who gets them in a gather
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool dry_run = false;       // report what would change, and change nothing
  bool delete_extra = false;  // remove what the destination has and the source lacks
  OnConflict on_conflict = OnConflict::error;
  // For a pull from hf://: the destination is a Hugging Face cache, and the member's own if empty.
  bool hf_cache = false;
  BenchMode bench_mode = BenchMode::none;  // not for a pull

  // Each member may choose these for itself.
  // Other folders that may hold matching bytes. The first that has files is also the base of
  // deltas.
  std::vector<std::string> reuse;
  std::string link;  // a symbolic link to point at the finished destination
  Transport transport =
      Transport::automatic;               // `nccl` has to be every member's choice, or nobody's
  std::vector<std::string> rdma_devices;  // the cards to use; all that work if empty
  std::optional<int> gpu;        // for NCCL; if unset, the members of one machine take one each
  std::uint64_t chunk_size = 0;  // an upper bound, in bytes; 0 for none
  std::uint32_t buffers = 0;     // an upper bound on disk jobs, suppliers and streams; 0 for none
  std::uint32_t streams =
      0;  // from each supplier; 0 for one a card, and more as the CPU needs them
  std::uint64_t limit_rate = 0;  // bytes a second in each direction; 0 for no limit
  bool sync = true;              // wait for the disk before publishing
  std::optional<Seconds> timeout;
  std::string trace;  // on rank 0: a file to write all members' timeline to, for Perfetto

  // Called a few times a second on the calling thread, with the whole group's progress. If it
  // throws, the transfer is cancelled and the exception reaches the caller.
  std::function<void(const Progress&)> on_progress;
  Cancellation cancellation;

  // Every member must give the same values for these two.
  bool require_all = false;  // for the gathers: fail if a member's source is missing or empty
  std::string call_id;       // names this call of a script, so that no member of another gets in

  bool request_payer = false;  // for s3://: accept the charges of a bucket whose requester pays

  // Each member may choose these for itself.
  Compression compress = Compression::automatic;
  DirectIo direct_io = DirectIo::automatic;
  // Afterwards, remove the folders that transfers have pointed `link` at, all but the newest so
  // many.
  std::optional<int> keep;
  // For a pull: HOST[:PORT] of an agent with a cache, which is asked in place of the origin. If
  // empty, WEIGHTCAST_VIA applies.
  std::string via;
};

struct Transfer {
  Operation operation = Operation::broadcast;
  // A path. For a pull also weightcast://HOST[:PORT]/PATH, s3://BUCKET/PREFIX,
  // hf://[TYPE/]ORG/REPO[@REVISION][/PATH], or an http(s):// file.
  std::string source;
  std::string destination;  // a directory; where the source already is, if empty
  TransferOptions options;
  std::vector<std::string> replicas;  // for a pull: further sources that hold the same
};

}  // namespace weightcast
