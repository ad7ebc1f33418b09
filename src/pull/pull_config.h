#pragma once

#include "core/layout.h"
#include "launch/membership.h"
#include "origin/via_origin.h"
#include "weightcast/options.h"

namespace weightcast {

struct ByteRange {
  EntryId entry = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
};

// What a member brings to a pull. Immutable once the pull has begun.
struct PullConfig {
  // From the user's sources. Throws Failure (usage).
  static std::shared_ptr<const PullConfig> of(const Transfer& transfer, const GroupOptions& options,
                                              const Membership& membership);

  Origins origins;
  std::shared_ptr<Transports> transports;  // that they use, and so the whole transfer does
  std::vector<std::string> terms;          // that all members must agree on
  std::optional<HubAddress> cache_of;      // the repository, under --hf-cache
  std::shared_ptr<ViaOrigin> via;          // the one origin, under --via
  // The last source is a path, which a stray word after it would make of the intended destination.
  bool needs_last_source = false;

  // The rest is for a transfer spec, which says by itself what the files are.
  std::shared_ptr<const Catalog> catalog;
  // By replica. If there are any, the member fetches just these, and takes no other share.
  std::optional<std::vector<std::vector<ByteRange>>> ranges;
  std::vector<double> weights;  // by source: a first guess at their speeds
  std::size_t streams = 0;      // for each source; 0 for as many as are of use
  std::size_t fetchers = 0;     // that share a source's streams; 0 for the group's members
  int most_tries = 0;
  std::optional<Seconds> silence;  // after which a request has failed
  std::optional<Error> failure;    // this member comes only to tell the others why it cannot go on
  // Called on the loop.
  std::function<void(std::uint32_t source, const Extent&)> on_fetched;

  [[nodiscard]] std::vector<Cut> cuts() const;
};

}  // namespace weightcast
