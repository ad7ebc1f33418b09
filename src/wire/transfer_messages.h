// Between a member and the coordinator, during one transfer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "core/base_sample.h"
#include "core/batch.h"
#include "core/call.h"
#include "core/file_identity.h"
#include "core/index_set.h"
#include "core/layout.h"
#include "plan/link_stats.h"
#include "plan/planner.h"
#include "plan/shared_destinations.h"
#include "weightcast/options.h"
#include "weightcast/report.h"

namespace weightcast {

enum class DestinationRole : std::uint8_t {
  none,
  writer,     // of its destination. It stays that when it is lost
  follower,   // it shares a destination with a writer, whose work gives it its copy
  at_source,  // its destination is the source of a broadcast
  last = at_source,
};
enum class FilesState : std::uint8_t {
  none,
  offered,   // its listing is part of the manifest
  lost,      // it was, but the member serves it no more
  left_out,  // a gather went ahead without them
  last = left_out,
};

namespace msg {

// ---- From a member to the coordinator ----

// Its program has made the call. The Begin follows once it has looked at its disk.
struct Calling {};

// The options that all members must agree on.
struct Terms {
  Operation operation = Operation::broadcast;
  Rank root = 0;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool dry_run = false;
  bool delete_extra = false;
  OnConflict on_conflict = OnConflict::error;
  std::vector<std::string> sources;  // of a pull, without their secrets
  bool hf_cache = false;
  bool nccl = false;
  BenchMode bench_mode = BenchMode::none;
  bool require_all = false;
  std::string call_id;

  bool operator==(const Terms&) const = default;
};

struct Begin {
  Terms terms;
  std::optional<SourceFacts> source;
  bool in_place = false;  // its destination is its own source
  std::uint64_t chunk_size = 0;
  std::uint64_t limit_rate = 0;
  std::vector<Cut> cuts;
  CallPaths paths;
  bool has_link = false;            // its --link names a link that exists
  std::vector<FileIdentity> named;  // what its SRC names, and the links on the way there
  std::optional<BaseSample> base;
  std::uint64_t session = 0;  // another for each time that a member starts on the transfer
};

// A page of a member's listing, or of the manifest on its way back. See wire/entry_pages.h.
struct Entries {
  std::string page;
};

// A page of what a source takes from outside its tree, through links. The coordinator passes it on
// to the writers, which must leave it alone.
struct Reached {
  std::vector<FileIdentity> places;
};

struct Listed {
  FileIdentity home;  // SourceFacts::home, looked at again
};

struct Marked {
  std::uint64_t kernel = 0;
  std::optional<FileIdentity> place;  // of its destination, if that exists
  bool sees_source = false;  // its destination is the source of a broadcast, so it left no mark
  std::string path;
};

struct Looked {
  Runs marks;  // the ranks whose marks it found in its destination, in order
  bool may_reuse = false;
};

// A page of the answer to Compare.
struct Fingerprints {
  std::vector<Digest> digests;
};

struct Counters {
  std::uint64_t verified = 0;
  std::uint64_t received = 0;
  std::uint64_t sent = 0;
  std::uint64_t reused = 0;
  std::uint64_t fetched = 0;
  std::uint64_t damaged = 0;  // chunks
  Carried carried;
  Waited waited;
  Seconds cpu_bound{};
  std::uint64_t wire_received = 0;
  std::uint64_t wire_sent = 0;
  std::uint64_t unchanged = 0;  // of `received`
  Provenance provenance;

  void add(const ByteCount& in, const ByteCount& out) {
    received += in.plain;
    wire_received += in.wire;
    unchanged += in.unchanged;
    reused += in.reused;
    sent += out.plain;
    wire_sent += out.wire;
  }

  void copy_to(NodeReport& node) const {
    node.bytes_received = received;
    node.bytes_fetched = fetched;
    node.bytes_sent = sent;
    node.bytes_reused = reused;
    node.chunks_damaged = damaged;
    node.carried = carried;
    node.waited = waited;
    node.cpu_bound = cpu_bound;
    node.wire_bytes_received = wire_received;
    node.wire_bytes_sent = wire_sent;
    node.bytes_changed = received - unchanged;
    node.provenance = provenance;
  }
};

// Every kHeartbeatPeriod, from a member that takes or gives chunks.
struct Update {
  Counters counters;
  Heartbeat heartbeat;
};

// From a source: its files did not change while it read them. From the coordinator: every source
// said so.
struct Sealed {
  std::optional<Digest> content;  // in a pull, what each member's digest table must come to
};

// The member's destination is complete. It goes on serving.
struct Published {
  std::uint64_t files_written = 0;
  std::uint64_t files_removed = 0;
  std::vector<Change> changes;
};

struct Failed {
  enum class Reach : std::uint8_t {
    destination,  // it gets no copy, and still serves its own files
    member,       // it does nothing more in this transfer
    job,          // nobody can or should go on
    last = job,
  };
  Reach reach = Reach::member;
  Error error;
};

struct Stopped {
  Counters counters;
  bool has_nccl = false;  // NCCL and a GPU are present and were not asked for, and RDMA is not
};

struct Warning {
  std::string text;
};

// ---- From the coordinator to a member ----

struct List {};

struct Mark {
  SourceFacts source;        // of the lowest rank that has one
  bool link_in_use = false;  // some member has the link of --link already
};

struct Look {};

struct Compare {
  Granularity granularity;
  Runs listed;  // places in the member's listing
};

// Comes with the manifest's pages, and is likewise the same for all.
struct Preamble {
  std::vector<FileIdentity> sources;
  // What --delete must leave alone: the writers' destinations, and what members named as SRC.
  std::vector<FileIdentity> undeletable;
  std::vector<Cut> cuts;
  std::optional<BaseSample> base;  // if the transfer uses deltas: the one that most members have
  std::uint64_t plan = 0;  // names this manifest and its chunks. Each coordinator's is another
};

// Follows the manifest. A member that serves gets a second one if it is later made a writer.
struct Start {
  bool writes = false;
  bool serves_own = false;  // its listing is part of the manifest
  Granularity granularity;
  Runs lost;    // places in its listing where another member's content won
  Runs spared;  // entries at whose paths its destination has a source's files
  // Of a pull: it reaches the origin for those that cannot, and stores nothing.
  std::optional<Rank> proxy;
  bool collective = false;  // it says what it is Lacking, and waits for NCCL before it asks others
  // Its base seems to be that of everyone who makes deltas, so it need not ask for digests first.
  bool shares_base = false;
};

struct Reroute {
  std::vector<Route> routes;
  bool passes_deltas = false;  // it has no base, and a member that has one depends on it
  Placement placement;
};

// To a member that shares a directory with its writer: these files should now be visible there.
struct Confirm {
  std::vector<SentinelFile> sentinels;
};

struct Overall {
  Progress progress;
};

struct Stop {
  bool keep_staging = false;  // another run could make use of it
  std::optional<Error> error;
};

struct Outcome {
  Report report;
};

// Both ways: from a receiver, whose upstream does not answer, and on to that upstream, which is to
// call the receiver. Each names the other.
struct CallBack {
  Rank peer = 0;
  std::uint64_t link = 0;
};

}  // namespace msg
}  // namespace weightcast
