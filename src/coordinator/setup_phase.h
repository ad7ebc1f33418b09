#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "coordinator/lister_election.h"
#include "coordinator/plan_builder.h"
#include "core/tree_union.h"

namespace weightcast {

// Rank 0's side of a transfer until the bytes flow. It is a series of rounds, each of which waits
// for all who were asked:
//
//   begin    the members state their terms and describe their sources
//   list     the sources list their files; in a pull, some member lists the origins
//   mark     each member marks its destination
//   look     each looks for the others' marks
//   compare  sources hash the files that share a path
//
// Each call throws Failure if the job cannot go on.
class SetupPhase {
 public:
  explicit SetupPhase(TransferState& state);

  void on_message(Rank rank, const Message& message);
  // The state say that this member has failed in some way.
  void on_setback(Rank rank);

  [[nodiscard]] bool waiting_to_begin() const { return round_ == Round::begin; }
  [[nodiscard]] bool listing() const { return round_ == Round::list; }
  [[nodiscard]] const char* round_name() const;
  [[nodiscard]] const std::set<Rank>& awaited() const { return awaited_; }
  // Whether the others can go on without this member for now, as they can if it only receives.
  [[nodiscard]] bool can_spare(Rank rank) const;
  // Set once the last round is over.
  std::optional<Agreement>& agreement() { return agreement_; }

 private:
  enum class Round : std::uint8_t { begin, list, mark, look, compare, over };
  // False if the message answers nothing that is being asked.
  bool record(Rank rank, const Message& message);
  void advance();
  void ask(Round round, const std::vector<Rank>& ranks, const Message& question);

  void check_terms();
  void ask_for_listings();
  void ask_for_marks();
  void assign_writers();
  void ask_for_fingerprints();
  void conclude();
  [[nodiscard]] msg::Mark mark_order();
  void check_not_empty(const Manifest& manifest, const std::string& path) const;
  [[nodiscard]] const SourceFacts* source_of(Rank rank) const { return answers_[rank].source(); }
  [[nodiscard]] Rank store_of(Rank rank) const;

  TransferState& state_;
  Round round_ = Round::begin;
  std::set<Rank> awaited_;
  std::vector<Answers> answers_;  // by rank
  TreeUnion union_{0};
  std::optional<ListerElection> election_;  // in a pull
  Granularity granularity_;
  std::uint32_t round_bytes_ = 0;
  std::map<Rank, std::vector<EntryId>> contested_;
  std::map<Rank, std::vector<Digest>> fingerprints_;
  std::optional<Agreement> agreement_;
};

}  // namespace weightcast
