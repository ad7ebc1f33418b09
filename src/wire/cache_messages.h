// The messages of the cluster cache. docs/design.md shows the order in which they flow.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/object_id.h"
#include "core/roster.h"
#include "plan/link_stats.h"
#include "weightcast/cache.h"

namespace weightcast::msg {

// ---- Between two agents, to agree on a tracker. See swarm/swarm_node.h ----

// From both ends, at once.
struct Hello {
  Peer peer;
  std::uint64_t id = 0;            // random, and another in each process
  std::uint64_t followers = 0;     // of its own tracker
  std::optional<Contact> tracker;  // if it follows another agent's instead
};

// From a tracker that gives way to this one.
struct Redirect {
  Contact tracker;
};

// ---- From an agent to its tracker ----

// Every kHeartbeatPeriod while it fetches or serves, and whenever it starts or ends a fetch.
struct SwarmUpdate {
  struct Object {
    ObjectId id;
    std::optional<ObjectId> base;  // an earlier version, which it holds
    std::uint32_t batch_bytes = 0;
    std::uint64_t missing = 0;  // bytes
    bool fetches = false;       // otherwise it holds the object
    bool reads_origin = false;
    std::optional<Heartbeat> heartbeat;
  };
  std::vector<Object> objects;
  std::vector<ObjectId> lost;  // since the last update, it has ceased to fetch or to hold these
};

// The answer to a Lookup.
struct Holdings {
  std::uint64_t serial = 0;
  std::vector<ObjectId> objects;
};

struct WantCensus {};

// ---- From a tracker to an agent ----

// Which of these does it hold?
struct Lookup {
  std::uint64_t serial = 0;
  std::vector<ObjectId> objects;
};

// All that the agent is to fetch and to serve from now on.
struct SwarmDuties {
  struct Object {
    ObjectId id;
    std::optional<ObjectId> base;  // of the deltas that it is to ask for, or to make
    std::vector<Route> routes;
    bool reads_origin = false;

    bool operator==(const Object&) const = default;
  };
  Rank rank = 0;
  std::vector<Object> objects;

  bool operator==(const SwarmDuties&) const = default;
};

// How many agents follow the tracker, whenever that has changed.
struct Headcount {
  std::uint32_t agents = 0;
};

// The answer to a WantCensus, and to a caller's.
struct Census {
  std::vector<Peer> agents;
};

// ---- Between a caller and an agent ----

// First on a connection. The roots of Browse and Read are then sources, as a user types them.
struct UseCache {
  std::uint64_t call = 0;  // random, and the same on all connections of one pull
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool as_hub_cache = false;  // the catalog is to be laid out as for --hf-cache
  bool request_payer = false;
  std::optional<std::string> hub_token;  // only over loopback or TLS
  std::string s3_endpoint;               // if the caller has set one
};

// After the last chunk of each Read on such a connection.
struct CacheReceipt {
  // Where the agent keeps a file that this Read has ended, on its own machine.
  struct Copy {
    std::string key;  // its Pin's
    std::string path;
  };
  Provenance provenance;
  std::vector<Copy> copies;
};

struct CacheRequest {
  CacheAction action = CacheAction::list;
  std::string source;
};

struct CacheAnswer {
  CacheReport report;
};

}  // namespace weightcast::msg
