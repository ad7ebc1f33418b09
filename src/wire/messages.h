// Every message of the control protocol. docs/design.md shows the order in which they flow.
//
// A message's tag is its place in Message, and its fields have no tags at all. Any change to this
// file, to the two that it includes from wire/, or to a type that they carry therefore needs a new
// kProtocolVersion, and a new kAgentProtocolVersion if agents send or receive the message.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/digest.h"
#include "core/call.h"
#include "core/file_identity.h"
#include "core/index_set.h"
#include "core/layout.h"
#include "core/needs.h"
#include "core/roster.h"
#include "core/status.h"
#include "plan/link_stats.h"
#include "plan/planner.h"
#include "plan/shared_destinations.h"
#include "weightcast/options.h"
#include "weightcast/report.h"
#include "wire/pull_messages.h"
#include "wire/transport_messages.h"

namespace weightcast {

inline constexpr std::uint16_t kProtocolVersion = 2;
// Apart from the members', because agents stay up while their callers are upgraded.
inline constexpr std::uint16_t kAgentProtocolVersion = 1;

using TransferId = std::uint64_t;  // counted from 1 in each group; 0 for the group itself

namespace msg {

struct Empty {
  static auto fields(auto& /*self*/) { return std::tie(); }
};

// ---- Forming a group ----

struct Join {
  Rank rank = 0;
  std::uint32_t world_size = 0;
  Peer peer;
  static auto fields(auto& m) { return std::tie(m.rank, m.world_size, m.peer); }
};

struct Welcome {
  std::uint64_t group = 0;
  Roster roster;
  TransferId transfers = 0;  // that are over; more than 0 only for a member that comes late
  static auto fields(auto& m) { return std::tie(m.group, m.roster, m.transfers); }
};

// A member has joined late, or come back as a new process.
struct Returned {
  Rank rank = 0;
  Peer peer;
  static auto fields(auto& m) { return std::tie(m.rank, m.peer); }
};

// To a member: it is not, or no longer, part of the group. To rank 0: the member is going.
struct Farewell {
  Error error;
  bool would_stay = false;  // if the group went ahead now, with those that have joined
  bool unwelcomed = false;  // it had not heard that the group has formed
  static auto fields(auto& m) { return std::tie(m.error, m.would_stay, m.unwelcomed); }
};

// A member's part in a barrier, which is no transfer. Rank 0 answers with everyone's.
struct BarrierEntry {
  std::string text;
  static auto fields(auto& m) { return std::tie(m.text); }
};

struct BarrierRelease {
  std::vector<std::string> words;  // by rank
  static auto fields(auto& m) { return std::tie(m.words); }
};

// ---- From a member to rank 0 ----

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
  static auto fields(auto& m) {
    return std::tie(m.operation, m.root, m.include, m.exclude, m.dry_run, m.delete_extra,
                    m.on_conflict, m.sources, m.hf_cache, m.nccl, m.bench_mode, m.require_all,
                    m.call_id);
  }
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
  static auto fields(auto& m) {
    return std::tie(m.terms, m.source, m.in_place, m.chunk_size, m.limit_rate, m.cuts, m.paths,
                    m.has_link, m.named);
  }
};

// A page of a member's listing, or of the manifest on its way back. See wire/entry_pages.h.
struct Entries {
  std::string page;
  static auto fields(auto& m) { return std::tie(m.page); }
};

// A page of what a source takes from outside its tree, through links. Rank 0 passes it on to the
// writers on the same file system, which must leave it alone.
struct Reached {
  std::vector<FileIdentity> places;
  static auto fields(auto& m) { return std::tie(m.places); }
};

struct Listed {
  FileIdentity home;  // SourceFacts::home, looked at again
  static auto fields(auto& m) { return std::tie(m.home); }
};

struct Marked {
  std::uint64_t kernel = 0;
  std::optional<FileIdentity> place;  // of its destination, if that exists
  bool sees_source = false;  // its destination is the source of a broadcast, so it left no mark
  std::string path;
  static auto fields(auto& m) { return std::tie(m.kernel, m.place, m.sees_source, m.path); }
};

struct Looked {
  Runs marks;  // the ranks whose marks it found in its destination, in order
  bool may_reuse = false;
  static auto fields(auto& m) { return std::tie(m.marks, m.may_reuse); }
};

// A page of the answer to Compare.
struct Fingerprints {
  std::vector<Digest> digests;
  static auto fields(auto& m) { return std::tie(m.digests); }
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

  void copy_to(NodeReport& node) const {
    node.bytes_received = received;
    node.bytes_fetched = fetched;
    node.bytes_sent = sent;
    node.bytes_reused = reused;
    node.chunks_damaged = damaged;
    node.carried = carried;
    node.waited = waited;
    node.cpu_bound = cpu_bound;
  }
  static auto fields(auto& m) {
    return std::tie(m.verified, m.received, m.sent, m.reused, m.fetched, m.damaged, m.carried,
                    m.waited, m.cpu_bound);
  }
};

// Every kHeartbeatPeriod, from a member that takes or gives chunks.
struct Update {
  Counters counters;
  Heartbeat heartbeat;
  static auto fields(auto& m) { return std::tie(m.counters, m.heartbeat); }
};

// From a source: its files did not change while it read them. From rank 0: every source said so.
struct Sealed {
  std::optional<Digest> content;  // in a pull, what each member's digest table must come to

  static auto fields(auto& m) { return std::tie(m.content); }
};

// The member's destination is complete. It goes on serving.
struct Published {
  std::uint64_t files_written = 0;
  std::uint64_t files_removed = 0;
  std::vector<Change> changes;
  static auto fields(auto& m) { return std::tie(m.files_written, m.files_removed, m.changes); }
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
  static auto fields(auto& m) { return std::tie(m.reach, m.error); }
};

struct Stopped {
  Counters counters;
  bool has_nccl = false;  // and a GPU, though nobody asked for them
  static auto fields(auto& m) { return std::tie(m.counters, m.has_nccl); }
};

struct Warning {
  std::string text;
  static auto fields(auto& m) { return std::tie(m.text); }
};

// ---- From rank 0 to a member ----

struct List : Empty {};

struct Mark {
  SourceFacts source;        // of the lowest rank that has one
  bool link_in_use = false;  // some member has the link of --link already
  static auto fields(auto& m) { return std::tie(m.source, m.link_in_use); }
};

struct Look : Empty {};

struct Compare {
  Granularity granularity;
  Runs listed;  // places in the member's listing
  static auto fields(auto& m) { return std::tie(m.granularity, m.listed); }
};

// Follows the manifest's pages. A member that serves gets a second one if it is later made a
// writer.
struct Start {
  bool writes = false;
  bool serves_own = false;  // its listing is part of the manifest
  Granularity granularity;
  Runs lost;                          // places in its listing where another member's content won
  Runs spared;                        // entries at whose paths its destination has a source's files
  std::vector<FileIdentity> sources;  // all that there are
  // What --delete must leave alone: the other writers' destinations, and what members named as SRC.
  std::vector<FileIdentity> bystanders;
  std::vector<Cut> cuts;
  std::optional<Rank>
      proxy;  // of a pull: it reaches the origin for those that cannot, and stores nothing
  bool collective = false;  // it says what it is Lacking, and waits for NCCL before it asks others

  static auto fields(auto& m) {
    return std::tie(m.writes, m.serves_own, m.granularity, m.lost, m.spared, m.sources,
                    m.bystanders, m.cuts, m.proxy, m.collective);
  }
};

struct Reroute {
  std::vector<Route> routes;
  static auto fields(auto& m) { return std::tie(m.routes); }
};

// To a member that shares a directory with its writer: these files should now be visible there.
struct Confirm {
  std::vector<SentinelFile> sentinels;
  static auto fields(auto& m) { return std::tie(m.sentinels); }
};

struct Overall {
  Progress progress;
  static auto fields(auto& m) { return std::tie(m.progress); }
};

struct Stop {
  bool keep_staging = false;  // another run could make use of it
  static auto fields(auto& m) { return std::tie(m.keep_staging); }
};

struct Outcome {
  Report report;
  static auto fields(auto& m) { return std::tie(m.report); }
};

// ---- On a link between a receiver and its upstream ----

struct Want {
  Part part = Part::bytes;
  Runs chunks;
  bool withdrawn = false;  // they are no longer wanted
  static auto fields(auto& m) { return std::tie(m.part, m.chunks, m.withdrawn); }
};

// From the upstream: its threads for this link are running flat out.
struct Widen : Empty {};

struct Digests {
  Runs chunks;
  std::vector<Digest> digests;
  static auto fields(auto& m) { return std::tie(m.chunks, m.digests); }
};

// ---- On the health ring ----

struct Beat {
  std::uint64_t hash = 0;    // of the sender's claims
  std::int64_t sent_us = 0;  // by the sender's own clock
  static auto fields(auto& m) { return std::tie(m.hash, m.sent_us); }
};

struct Echo {
  std::int64_t sent_us = 0;  // the Beat's
  std::int64_t wall_us = 0;
  static auto fields(auto& m) { return std::tie(m.sent_us, m.wall_us); }
};

struct Gossip {
  std::vector<HealthClaim> claims;
  static auto fields(auto& m) { return std::tie(m.claims); }
};

struct Query {
  std::uint64_t id = 0;
  static auto fields(auto& m) { return std::tie(m.id); }
};

struct Answers {
  std::uint64_t query = 0;
  std::vector<MemberStatus> members;
  static auto fields(auto& m) { return std::tie(m.query, m.members); }
};

}  // namespace msg

using Message = std::variant<
    msg::Join, msg::Welcome, msg::Returned, msg::Farewell, msg::Begin, msg::Entries, msg::Reached,
    msg::Listed, msg::Marked, msg::Looked, msg::Fingerprints, msg::Update, msg::Sealed,
    msg::Published, msg::Failed, msg::Stopped, msg::Warning, msg::List, msg::Mark, msg::Look,
    msg::Compare, msg::Start, msg::Reroute, msg::Confirm, msg::Overall, msg::Stop, msg::Outcome,
    msg::Want, msg::Digests, msg::Beat, msg::Echo, msg::Gossip, msg::Query, msg::Answers, msg::Pins,
    msg::Refusal, msg::Stock, msg::Ask, msg::Share, msg::GiveBack, msg::Release, msg::Dropped,
    msg::Check, msg::Verified, msg::Browse, msg::Read, msg::Served, msg::BarrierEntry,
    msg::BarrierRelease, msg::OpenStream, msg::Pool, msg::Fallback, msg::Chunks, msg::Taken,
    msg::Lacking, msg::Pass, msg::Rendezvous, msg::PassOver, msg::Widen>;

}  // namespace weightcast
