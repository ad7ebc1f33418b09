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

#include "core/batch.h"
#include "core/status.h"
#include "plan/compression_governor.h"
#include "wire/cache_messages.h"
#include "wire/group_messages.h"
#include "wire/live_messages.h"
#include "wire/pull_messages.h"
#include "wire/takeover_messages.h"
#include "wire/transfer_messages.h"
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

namespace msg {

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
    Tag<88, msg::Attach>, Tag<89, msg::StreamNews>, Tag<90, msg::Lease>, Tag<91, msg::Hello>,
    Tag<92, msg::Redirect>, Tag<93, msg::SwarmUpdate>, Tag<94, msg::Holdings>,
    Tag<95, msg::WantCensus>, Tag<96, msg::Lookup>, Tag<97, msg::SwarmDuties>,
    Tag<98, msg::Headcount>, Tag<99, msg::Census>, Tag<100, msg::UseCache>,
    Tag<101, msg::CacheReceipt>, Tag<102, msg::CacheRequest>, Tag<103, msg::CacheAnswer>>;
using Message = MessageTags::Message;

}  // namespace weightcast
