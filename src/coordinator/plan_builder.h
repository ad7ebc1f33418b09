// From what the members have answered in the SetupPhase to what each is told to start with.
#pragma once

#include <optional>
#include <vector>

#include "coordinator/share_scheduler.h"
#include "coordinator/transfer_state.h"
#include "core/tree_union.h"

namespace weightcast {

// One member's.
struct Answers {
  std::optional<msg::Begin> begin;
  Rank lister = 0;  // itself, or a member that names the same source
  Digest listing;
  std::uint64_t files = 0;  // in its listing
  std::vector<FileIdentity> reached;
  msg::Marked marked;
  std::optional<msg::Looked> looked;

  [[nodiscard]] const SourceFacts* source() const {
    return begin && begin->source ? &*begin->source : nullptr;
  }
};

// Everything that a transfer starts from.
struct Agreement {
  std::vector<Frame> manifest;                     // its pages, ready to send
  std::vector<msg::Start> starts;                  // by rank
  std::vector<std::vector<FileIdentity>> reached;  // by rank, to send before its Start
  std::vector<SentinelFile> sentinels;
  std::optional<ShareScheduler::Terms> pull;
  std::uint32_t round_bytes = 0;  // of NCCL's pass
  // For a member that comes late, or has to take over from its writer.
  msg::Mark mark;
  std::vector<FileIdentity> sources;
};

// Both ways of agreeing also enter the transfer's size in the state.
struct PlanBuilder {
  TransferState& state;
  const std::vector<Answers>& answers;  // by rank
  Granularity granularity;
  std::uint32_t round_bytes = 0;
  msg::Mark mark;

  // The members whose own files lie in this writer's destination.
  [[nodiscard]] std::vector<Rank> sources_at(Rank writer) const;
  [[nodiscard]] Agreement agree_on_union(const TreeUnion::Result& merged) const;
  // Takes the catalog's manifest.
  [[nodiscard]] Agreement agree_on_pull(Catalog& catalog, Rank lister) const;

 private:
  [[nodiscard]] Agreement agree_on(const TreeUnion::Result& merged) const;
  void protect_sources(Rank writer, const TreeUnion::Result& merged, Agreement& agreement) const;
};

}  // namespace weightcast
