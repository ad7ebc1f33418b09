// What a transfer tells its caller, while it runs and when it ends.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weightcast/error.h"

namespace weightcast {

using Seconds = std::chrono::duration<double>;

// The group's progress is that of the destination that is furthest behind.
struct Progress {
  int rank = 0;  // the member that is being told
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t bytes_done = 0;  // verified at the slowest member
  int slowest_rank = 0;
  std::string slowest_host;
  int members = 0;
  int members_complete = 0;
  Seconds seconds{};  // so far
  int reporter = 0;   // see Report
};

enum class NodeState : std::uint8_t {
  complete,  // it did its part: it has the files, or was not meant to get any
  failed,    // see its error
  stopped,   // it was healthy when the job failed
};

std::string_view to_string(NodeState state);

// Why a member was moved to where nobody depends on it.
enum class Slowness : std::uint8_t { none, downlink, uplink, disk };

std::string_view to_string(Slowness slowness);

// A difference between the source and one destination.
struct Change {
  enum class Kind : std::uint8_t {
    write,   // a dry run would create or replace it
    remove,  // a dry run would delete it
    kept,    // the member's own file lost a conflict, and stays as it is
  };
  Kind kind = Kind::write;
  std::string path;  // relative to the destination
};

std::string_view to_string(Change::Kind kind);

// The bytes that a member gave to and took from other members and agents, by what carried them.
// They are counted as they travelled.
struct Carried {
  std::uint64_t tcp = 0;
  std::uint64_t rdma = 0;
  std::uint64_t nccl = 0;

  bool operator==(const Carried&) const = default;
  Carried& operator+=(const Carried& more);
};

// "rdma" or "nccl" if that carried all, "mixed" if several carried some, and otherwise "tcp".
std::string_view to_string(const Carried& carried);

// Where a member's time went, summed over the threads that move its bytes.
struct Waited {
  Seconds disk{};    // asleep in reading, writing and syncing
  Seconds parent{};  // for bytes from another member, or from a pull's source
  Seconds cpu{};     // running, or queueing for a core

  bool operator==(const Waited&) const = default;
};

// Where the bytes came from that an agent's cache has given.
struct Provenance {
  std::uint64_t origin = 0;
  std::uint64_t peers = 0;
  std::uint64_t cache = 0;  // the agent held them already

  bool operator==(const Provenance&) const = default;
  Provenance& operator+=(const Provenance& more) {
    return *this = {origin + more.origin, peers + more.peers, cache + more.cache};
  }
};

// A transfer that only measures, and changes no file. With `sender`, sources send made-up bytes
// without reading their disks. With `receiver`, nobody writes what it receives. `memory` is both.
enum class BenchMode : std::uint8_t { none, sender, receiver, memory };

std::string_view to_string(BenchMode mode);

struct NodeReport {
  int rank = 0;
  std::string host;
  NodeState state = NodeState::stopped;
  Carried carried;
  std::optional<Error> fallback;     // why a slower transport carried some, or all
  Seconds seconds{};                 // from the start of the transfer until its part was done
  std::uint64_t bytes_received = 0;  // in a dry run, what it would receive
  std::uint64_t bytes_fetched = 0;   // the part of that which came from a pull's sources
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_reused = 0;  // found on its disk, and verified
  std::uint64_t files_written = 0;
  std::uint64_t files_removed = 0;
  std::uint64_t chunks_damaged = 0;  // on their way here, and fetched again
  Waited waited;
  Seconds cpu_bound{};  // for so long, the threads of one of its links were running flat out
  Slowness slow = Slowness::none;
  std::optional<int> shares_with;  // the rank that answers for a directory that both see
  std::vector<Change> changes;     // cut short when long; the counts above are not
  std::optional<Error> error;
  // `bytes_received` and `bytes_sent` as they travelled, which is fewer where they were coded.
  std::uint64_t wire_bytes_received = 0;
  std::uint64_t wire_bytes_sent = 0;
  // `bytes_received`, less the numbers in it that a delta has shown to be as in the `reuse` folder.
  std::uint64_t bytes_changed = 0;
  std::vector<int> unreachable;  // the ranks that did not answer when it tried to connect
  Provenance provenance;         // of `bytes_fetched`, in a pull with `via`
};

struct Report {
  int rank = 0;  // the member that holds this report
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  Seconds seconds{};
  bool dry_run = false;
  BenchMode bench_mode = BenchMode::none;
  std::string revision;  // the commit that a pull from hf:// took
  // By rank. Empty if the group did not form; only this member's if it lost the group.
  std::vector<NodeReport> nodes;
  std::optional<Error> error;  // why the job as a whole failed
  std::string destination;     // the folder of the lowest rank that gets a copy
  int coordinator = 0;         // at the end
  // The member that speaks for the group: rank 0 if it is there, and otherwise the coordinator.
  int reporter = 0;

  // Whether every member did its part.
  [[nodiscard]] bool ok() const;
  // This member's entry in `nodes`, or null.
  [[nodiscard]] const NodeReport* self() const;
};

}  // namespace weightcast
