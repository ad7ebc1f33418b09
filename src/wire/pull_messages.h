// The messages that only a pull uses. See wire/messages.h.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "core/base_sample.h"
#include "core/batch.h"
#include "core/catalog.h"
#include "core/index_set.h"
#include "plan/compression_governor.h"
#include "weightcast/error.h"

namespace weightcast::msg {

// ---- Listing: to the coordinator after a List, and from an agent after a Browse ----

// See wire/catalog_pages.h.
struct Pins {
  std::string page;
  bool last = false;
};

// In place of a listing, or of the next Served.
struct Refusal {
  Error error;
  bool general = false;  // the origin itself is in trouble, so asking another member is of no use
  std::optional<Seconds> throttled;  // it asks for fewer requests, and for this pause
};

// ---- Between a member and the coordinator. See plan/shares.h ----

struct Inventory {
  Runs chunks;
  bool fetches = false;
};

// Replaces the member's last one.
struct Ask {
  std::uint32_t chunks = 0;
};

// The member is to fetch those of these that it lacks.
struct Share {
  Runs chunks;
  std::uint32_t left = 0;
};

// Also withdraws the member's Ask.
struct GiveBack {
  Runs chunks;
};

// Withdraws every Share so far.
struct Release {};

// The member no longer uses one of its sources.
struct Dropped {
  std::string source;
  Error error;
  bool last = false;           // it has none left
  bool was_reference = false;  // it was the one whose digests the others had to match
};

// The member is to check these files as wholes.
struct Check {
  Runs entries;
};

// The member has every chunk, and no check outstanding.
struct Verified {
  Digest content;  // of its digest table
  Runs entries;    // that it has checked since it last said so
};

// ---- On a connection to an agent, or to a pull's proxy ----

struct Browse {
  std::string root;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> only;  // see Selection
};

// Lets an agent send deltas, against whichever of its folders has this sample.
struct DeltaRequest {
  BaseSample base;
  bool estimates = false;  // for a dry run: every chunk is to come as the preface of one
};

struct Read {
  std::string root;
  Part part = Part::bytes;
  std::vector<Stretch> stretches;
  Headroom headroom = Headroom::ample;  // of the caller, during its last reads
  std::optional<DeltaRequest> deltas;   // for this Read and all later ones
};

// For each chunk of a Read of digests, in order. Bytes come as the batches of a stream.
struct Served {
  Digest digest;
};

}  // namespace weightcast::msg
