#pragma once

#include "coordinator/share_scheduler.h"
#include "core/tree_union.h"

namespace weightcast {

// What one member has said in the SetupPhase.
struct Answers {
  std::optional<msg::Begin> begin;
  Rank lister = 0;  // itself, or a member that names the same source
  Digest listing;
  std::uint64_t files = 0;  // in its listing
  std::vector<FileIdentity> reached;
  msg::Marked marked;
  msg::Looked looked;

  [[nodiscard]] const SourceFacts* source() const {
    return begin && begin->source ? &*begin->source : nullptr;
  }
};

// Everything that the CopyPhase starts from.
struct TransferPlan {
  std::uint64_t id = 0;  // see msg::Preamble
  msg::Mark mark;
  bool has_deltas = false;
  Granularity granularity;
  std::uint32_t round_bytes = 0;   // of the NCCL transfer
  std::vector<Frame> manifest;     // its pages and all that comes with them, ready to send
  std::vector<msg::Start> starts;  // by rank
  std::vector<SentinelFile> sentinels;
  std::optional<ShareScheduler::Terms> pull;
};

// A member's part as it is now, and the state that such a part stands for.
msg::Role role_of(const TransferState& state, const TransferPlan& plan, Rank rank);
void assume_role(TransferState& state, TransferPlan& plan, Rank rank, const msg::Role& role);

ShareScheduler::Terms terms_of_pull(Catalog catalog, Granularity granularity,
                                    const std::vector<Cut>& cuts);

// Completes a plan, whose sizes are set, from the members' answers. It also enters the size of the
// transfer in the state.
class PlanBuilder {
 public:
  PlanBuilder(TransferState& state, const std::vector<Answers>& answers, TransferPlan& plan);

  // Before the union is settled.
  void track_sources_in_destinations(TreeUnion& listings) const;
  void for_union(const TreeUnion::Result& merged) const;
  void for_pull(Catalog catalog, Rank lister) const;

 private:
  msg::Preamble make_starts(const TreeUnion::Result& merged) const;
  void append_record(const msg::Preamble& preamble) const;
  void protect_sources(Rank writer, const TreeUnion::Result& merged) const;

  TransferState& state_;
  const std::vector<Answers>& answers_;  // by rank
  TransferPlan& plan_;
  std::map<Rank, std::set<Rank>>
      sources_at_;  // by writer, those whose files are in its destination
};

}  // namespace weightcast
