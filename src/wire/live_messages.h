// Between a publisher of live weights and its subscribers. docs/design.md shows the order.
#pragma once

#include "base/digest.h"
#include "core/roster.h"
#include "plan/link_stats.h"
#include "wire/group_messages.h"

namespace weightcast {

inline constexpr std::uint16_t kPublisherPort = 29800;

// Counts the versions of one run of a publisher, from 1. The user's own numbers may have gaps.
using Sequence = std::uint64_t;

struct VersionId {
  std::uint64_t run = 0;  // random, and another for each publisher
  Sequence sequence = 0;

  bool operator==(const VersionId&) const = default;
};

struct VersionInfo {
  struct Note {
    std::string key;
    std::string value;
  };
  VersionId id;
  std::int64_t number = 0;  // the user's
  std::vector<Note> metadata;
  Digest table;
};

// A tensor, or bytes of a published file that are no tensor's.
struct TableItem {
  std::string name;
  std::string dtype;  // as safetensors names it. Empty if it is no tensor
  std::vector<std::uint64_t> shape;
  std::uint64_t size = 0;
  std::optional<std::uint32_t> tied_to;  // an earlier item, whose bytes are this one's too
  std::string file;                      // that it is the next part of, if files were published
  std::uint32_t mode = 0;                // of that file
  std::string target;                    // if that is a link
};

// One Subscriber. Those of a node share one connection to the publisher.
struct WorkerStatus {
  std::uint32_t pid = 0;
  std::optional<std::int64_t> uses;  // the version that it was last given

  bool operator==(const WorkerStatus&) const = default;
};

namespace msg {

// ---- From a node to the publisher ----

struct Subscribe {
  Peer peer;
  std::uint64_t selection = 0;  // stands for its `include`. 0 if it takes every tensor
  VersionId newest;             // that it holds
};

// Every kHeartbeatPeriod while it has duties, and whenever any of this changes.
struct NodeUpdate {
  struct Transfer {
    TransferId id = 0;
    Heartbeat heartbeat;
  };
  Sequence newest = 0;
  std::optional<std::int64_t> number;  // of the newest, which may be of an earlier run
  bool has_room = true;                // for older versions that only others may need
  std::vector<Transfer> transfers;
  std::optional<Error> error;  // why it has given up its duties
  std::vector<WorkerStatus> workers;
  std::uint64_t wire_bytes_received = 0;
  std::uint64_t wire_bytes_sent = 0;
};

// ---- From the publisher to a node ----

struct Subscribed {
  std::uint64_t run = 0;
  Rank rank = 0;
};

// The version that the node is about to fetch. The items are left out if they are the last one's.
struct Announce {
  VersionInfo info;
  std::optional<std::vector<TableItem>> items;
};

// Before a message that names this rank.
struct Neighbour {
  Rank rank = 0;
  Peer peer;
};

// All that the node is to do from now on.
struct Duties {
  // It serves this version, and fetches it unless it holds it.
  struct Transfer {
    TransferId id = 0;
    Sequence version = 0;
    Sequence base = 0;  // of the deltas; 0 for none
    std::vector<Route> routes;

    bool operator==(const Transfer&) const = default;
  };
  std::vector<Transfer> transfers;
  // The versions to keep, rising. Those after the last are kept too: the publisher has not heard of
  // them yet.
  std::vector<Sequence> keep;

  bool operator==(const Duties&) const = default;
};

// The publisher has ended in good order.
struct Closed {};

// ---- Between the subscribers of one node. See engine/live/node_stream.h ----

// To the one that runs the stream.
struct Attach {
  WorkerStatus status;
  VersionId leased;  // the newest that it has
};

// From it, whenever any of this changes.
struct StreamNews {
  std::string lease_socket;
  bool connected = false;
  bool closed = false;           // the last publisher ended in good order
  std::uint64_t run = 0;         // of that publisher; 0 before the first
  VersionId newest;              // that the node holds
  std::optional<Error> error;    // for which no version is coming
  std::optional<Error> absence;  // why no publisher is connected
  bool ending = false;  // the stream is: whoever lacks the newest version is to take it now
};

// The answer to a connection at the lease socket, after the memory's descriptor. Or else a Refusal,
// after none.
struct Lease {
  VersionInfo info;
  std::vector<TableItem> items;
  std::vector<Digest> digests;  // by item
};

}  // namespace msg
}  // namespace weightcast
