// Every message of the control protocol. docs/design.md shows the order in which they flow.
//
// A field may be added at the end of any struct, and a message under a new number: releases that do
// not know them skip them. wire/protobuf.h has the rules. Any other change needs a new version.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/digest.h"
#include "core/batch.h"
#include "core/call.h"
#include "core/file_identity.h"
#include "core/index_set.h"
#include "core/layout.h"
#include "core/roster.h"
#include "core/status.h"
#include "plan/compression_governor.h"
#include "plan/link_stats.h"
#include "plan/planner.h"
#include "plan/shared_destinations.h"
#include "weightcast/options.h"
#include "weightcast/report.h"
#include "wire/group_messages.h"
#include "wire/live_messages.h"
#include "wire/pull_messages.h"
#include "wire/transport_messages.h"

namespace weightcast {

// The versions that one side speaks. Two sides use the highest that they have in common.
struct Versions {
  std::uint16_t lowest = 0;
  std::uint16_t highest = 0;
};
inline constexpr std::uint16_t kProtocolVersion = 2;
inline constexpr Versions kMemberVersions{2, kProtocolVersion};
// Agents stay up while their clients are upgraded, and the other way round.
inline constexpr Versions kAgentVersions{1, kProtocolVersion};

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

// ---- What members keep for the next coordinator, and give it. See coordinator/recovery.h ----

// Five times a second. After so long a silence, the members look for another coordinator.
struct Pulse {
  Seconds patience{};
};

// One member's part in a plan. It is sent by itself to a member whose part changes.
struct Role {
  std::uint64_t plan = 0;
  std::uint64_t session = 0;  // that it is meant for; 0 if the member had not begun
  DestinationRole destination = DestinationRole::none;
  Rank writer = 0;  // of a follower
  FilesState files = FilesState::none;
  bool gets_copy = false;
  bool owns = false;
  bool in_place = false;
  bool has_base = false;
  std::optional<CallPaths> paths;
  Start start;
  std::vector<Change> kept;
};

// These two come with the manifest's pages, before the Preamble.
struct Roles {
  std::vector<Role> page;  // by rank
};

struct PlanRecord {
  Terms terms;
  Mark mark;
  std::vector<SentinelFile> sentinels;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::string destination;
};

// The owners that have sealed their files.
struct Seals {
  Runs owners;
};

// How far a member has come in a transfer. It then says no more of that until it is Resumed.
struct Resume {
  std::uint64_t session = 0;
  std::optional<std::uint64_t> plan;  // if it holds the manifest
  std::optional<Role> role;           // the last that it was sent by itself
  std::optional<Placement> placement;
  bool writes = false;    // it has had a Start that says so
  bool confirms = false;  // it has had a Confirm
  Runs sealed_owners;
  std::optional<Sealed> seal;
  Runs checks;  // that it has been given
  std::optional<Stop> stop;
  Seconds elapsed{};
};

// Accepts a Claim.
struct Rejoin {
  Rank rank = 0;
  Peer peer;
  TransferId over = 0;          // the last that it knows to have ended
  TransferId transfer = 0;      // that it is in, or joined the group during; 0 if none
  bool call_unchecked = false;  // it joined during that one, and has not been let in
  std::optional<Resume> resume;
};

// The member is to send all that came with the manifest.
struct WantPlan {};

// Unless it is to start on the transfer afresh, it says again all that the last coordinator knew.
struct Resumed {
  bool restart = false;
};

// ---- Passing a large message from member to member. See coordinator/broadcaster.h ----

// From the coordinator, in place of the message.
struct BroadcastOffer {
  std::uint64_t id = 0;
  std::uint32_t pieces = 0;
  Rank parent = 0;    // to take them from. The coordinator sends them unasked
  Contact contact;    // the parent's
  bool held = false;  // it takes effect only with the coordinator's BroadcastDone
};

// To the parent, or to the coordinator if the parent fails.
struct BroadcastWant {
  std::uint64_t id = 0;
  std::uint32_t first = 0;
};

struct BroadcastPiece {
  std::uint64_t id = 0;
  std::uint32_t index = 0;
  std::string frame;
};

// To the coordinator: this member has every piece. From the coordinator: all members have.
struct BroadcastDone {
  std::uint64_t id = 0;
};

// ---- On a link between a receiver and its upstream ----

struct Want {
  Part part = Part::bytes;
  Runs chunks;
  bool withdrawn = false;     // they are no longer wanted
  std::uint64_t plan = 0;     // the Preamble's, since another plan's chunks have other numbers
  bool newest_first = false;  // see Placement::catches_up
};

// From the upstream: its threads for this link are running flat out, or wait for a long path.
// From the receiver of a reversed link: the upstream is to open one more.
struct AddStreams {
  bool long_path = false;
};

// From the receiver, when it changes. At first it is ample.
struct ReceiverLoad {
  Headroom headroom = Headroom::ample;
};

struct Digests {
  Runs chunks;
  std::vector<Digest> digests;
};

// ---- On the health ring ----

struct Beat {
  std::uint64_t hash = 0;    // of the sender's claims
  std::int64_t sent_us = 0;  // by the sender's own clock
};

struct Echo {
  std::int64_t sent_us = 0;  // the Beat's
  std::int64_t wall_us = 0;
};

struct Gossip {
  std::vector<HealthClaim> claims;
};

struct Query {
  std::uint64_t id = 0;
};

struct Answers {
  std::uint64_t query = 0;
  std::vector<MemberStatus> members;
};

}  // namespace msg

template <std::uint32_t Number, class Kind>
struct Tag {};

template <class... Tags>
struct TagTable;
template <std::uint32_t... Numbers, class... Kinds>
struct TagTable<Tag<Numbers, Kinds>...> {
  using Message = std::variant<Kinds...>;
  static constexpr std::array kNumbers{Numbers...};  // by index in Message
};

// The number under which each message travels. One that has been used is never used for another.
using MessageTags = TagTable<
    Tag<0, msg::Join>, Tag<1, msg::Welcome>, Tag<2, msg::Returned>, Tag<3, msg::Farewell>,
    Tag<4, msg::Begin>, Tag<5, msg::Entries>, Tag<6, msg::Reached>, Tag<7, msg::Listed>,
    Tag<8, msg::Marked>, Tag<9, msg::Looked>, Tag<10, msg::Fingerprints>, Tag<11, msg::Update>,
    Tag<12, msg::Sealed>, Tag<13, msg::Published>, Tag<14, msg::Failed>, Tag<15, msg::Stopped>,
    Tag<16, msg::Warning>, Tag<17, msg::List>, Tag<18, msg::Mark>, Tag<19, msg::Look>,
    Tag<20, msg::Compare>, Tag<21, msg::Start>, Tag<22, msg::Reroute>, Tag<23, msg::Confirm>,
    Tag<24, msg::Overall>, Tag<25, msg::Stop>, Tag<26, msg::Outcome>, Tag<27, msg::Want>,
    Tag<28, msg::Digests>, Tag<29, msg::Beat>, Tag<30, msg::Echo>, Tag<31, msg::Gossip>,
    Tag<32, msg::Query>, Tag<33, msg::Answers>, Tag<34, msg::Pins>, Tag<35, msg::Refusal>,
    Tag<36, msg::Inventory>, Tag<37, msg::Ask>, Tag<38, msg::Share>, Tag<39, msg::GiveBack>,
    Tag<40, msg::Release>, Tag<41, msg::Dropped>, Tag<42, msg::Check>, Tag<43, msg::Verified>,
    Tag<44, msg::Browse>, Tag<45, msg::Read>, Tag<46, msg::Served>, Tag<47, msg::BarrierEntry>,
    Tag<48, msg::BarrierRelease>, Tag<49, msg::OpenStream>, Tag<50, msg::Pool>,
    Tag<51, msg::Fallback>, Tag<52, msg::Chunks>, Tag<53, msg::Taken>, Tag<54, msg::Lacking>,
    Tag<55, msg::Pass>, Tag<56, msg::Rendezvous>, Tag<57, msg::PassEnded>, Tag<58, msg::AddStreams>,
    Tag<59, msg::Preamble>, Tag<60, msg::BroadcastOffer>, Tag<61, msg::BroadcastWant>,
    Tag<62, msg::BroadcastPiece>, Tag<63, msg::BroadcastDone>, Tag<64, msg::ReceiverLoad>,
    Tag<65, msg::Referral>, Tag<66, msg::Left>, Tag<67, msg::Claim>, Tag<68, msg::Moved>,
    Tag<69, msg::Over>, Tag<70, msg::Calling>, Tag<71, msg::CallBack>, Tag<72, msg::Pulse>,
    Tag<73, msg::Role>, Tag<74, msg::Roles>, Tag<75, msg::PlanRecord>, Tag<76, msg::Seals>,
    Tag<77, msg::Rejoin>, Tag<78, msg::WantPlan>, Tag<79, msg::Resumed>, Tag<80, msg::Newcomer>,
    Tag<81, msg::Subscribe>, Tag<82, msg::NodeUpdate>, Tag<83, msg::Subscribed>,
    Tag<84, msg::Announce>, Tag<85, msg::Neighbour>, Tag<86, msg::Duties>, Tag<87, msg::Closed>,
    Tag<88, msg::Attach>, Tag<89, msg::StreamNews>, Tag<90, msg::Lease>>;
using Message = MessageTags::Message;

}  // namespace weightcast
