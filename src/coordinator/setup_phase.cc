#include "coordinator/setup_phase.h"

#include <algorithm>

#include "base/fail.h"
#include "coordinator/source_checks.h"
#include "coordinator/spelling.h"
#include "engine/preparation.h"
#include "plan/shared_destinations.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

void refuse_delete(const msg::Terms& terms, const std::string& single_file) {
  if (!terms.delete_extra) return;
  fail_at(ErrorCode::usage, single_file,
          "--delete with a single file would remove everything else in the destination",
          "give a folder as the source, or leave out --delete");
}

// The lower of two bounds, where 0 is none.
std::uint64_t tighter(std::uint64_t a, std::uint64_t b) {
  return a == 0 || b == 0 ? a + b : std::min(a, b);
}

}  // namespace

SetupPhase::SetupPhase(TransferState& state) : state_(state), answers_(state.members.size()) {
  for (const Rank rank : state.ranks_where(&MemberState::active)) awaited_.insert(rank);
}

void SetupPhase::on_message(Rank rank, const Message& message) {
  if (election_ && ListerElection::concerns(message)) {
    if (round_ != Round::list) return;
    election_->on_message(rank, message);
    awaited_ = election_->awaited();
    advance();
    return;
  }
  if (!awaited_.contains(rank)) return;
  try {
    if (!record(rank, message)) fail_unexpected_message();
  } catch (const Failure& failure) {
    throw Failure(on_host(failure.error(), state_.roster[rank].host));
  }
  advance();
}

bool SetupPhase::record(Rank rank, const Message& message) {
  Answers& answers = answers_[rank];
  const auto in = [&]<class T>(Round round, const T* answer) {
    return round == round_ ? answer : nullptr;
  };
  if (const auto* begin = in(Round::begin, std::get_if<msg::Begin>(&message))) {
    if (begin->terms.operation == Operation::pull && begin->terms.sources.empty()) return false;
    answers.begin = *begin;
    state_.members[rank].paths = begin->paths;
  } else if (const auto* entries = in(Round::list, std::get_if<msg::Entries>(&message))) {
    answers.listing = chain(answers.listing, digest_of(entries->page));
    unpack_entries(entries->page, [&](Entry entry) {
      if (entry.kind != EntryKind::directory) ++answers.files;
      union_.add(rank, std::move(entry));
    });
    return true;
  } else if (const auto* marked = in(Round::mark, std::get_if<msg::Marked>(&message))) {
    answers.marked = *marked;
  } else if (const auto* looked = in(Round::look, std::get_if<msg::Looked>(&message))) {
    answers.looked = *looked;
  } else if (const auto* page = in(Round::compare, std::get_if<msg::Fingerprints>(&message))) {
    std::vector<Digest>& all = fingerprints_[rank];
    all.insert(all.end(), page->digests.begin(), page->digests.end());
    if (all.size() < contested_[rank].size()) return true;
  } else if (const auto* reached = in(Round::list, std::get_if<msg::Reached>(&message))) {
    answers.reached.insert(answers.reached.end(), reached->places.begin(), reached->places.end());
    return true;
  } else if (const auto* listed = in(Round::list, std::get_if<msg::Listed>(&message));
             listed != nullptr && answers.begin && answers.begin->source) {
    answers.begin->source->home = listed->home;
  } else {
    return false;
  }
  awaited_.erase(rank);
  return true;
}

void SetupPhase::on_setback(Rank rank) {
  const MemberState& member = state_.members[rank];
  if (!member.active && member.has_files) throw Failure(member.report.error.value_or(Error{}));
  if (!member.active || round_ == Round::mark || round_ == Round::look) awaited_.erase(rank);
  if (election_ && round_ == Round::list && !member.active) {
    election_->on_lost(rank);
    awaited_ = election_->awaited();
  }
  advance();
}

const char* SetupPhase::round_name() const {
  return std::array{"beginning", "listing", "marking", "looking", "comparing", "agreed"}.at(
      static_cast<std::size_t>(round_));
}

bool SetupPhase::can_spare(Rank rank) const {
  if (round_ != Round::begin) return !state_.members[rank].has_files;
  const auto& ours = answers_.front().begin;
  return ours && !offers_files(ours->terms, rank, state_.roster[rank]);
}

void SetupPhase::advance() {
  while (awaited_.empty() && round_ != Round::over) {
    if (round_ == Round::begin) {
      check_terms();
      warn_of_odd_paths(state_);
      ask_for_listings();
    } else if (round_ == Round::list) {
      name_those_without_files(state_, answers_);
      ask_for_marks();
    } else if (round_ == Round::mark) {
      std::vector<Rank> marked = state_.ranks_where(&MemberState::wants_copy);
      std::erase_if(marked, [&](Rank rank) { return answers_[rank].marked.sees_source; });
      ask(Round::look, marked, msg::Look{});
    } else if (round_ == Round::look) {
      assign_writers();
      ask_for_fingerprints();
    } else {
      conclude();
    }
  }
}

void SetupPhase::ask(Round round, const std::vector<Rank>& ranks, const Message& question) {
  round_ = round;
  awaited_.insert(ranks.begin(), ranks.end());
  state_.send_to(ranks, question);
}

void SetupPhase::check_terms() {
  state_.began = Clock::now();
  std::optional<Rank> first;
  for (Rank rank = 0; rank < answers_.size(); ++rank) {
    const auto& begin = answers_[rank].begin;
    if (!begin) continue;
    if (!first) {
      first = rank;
      state_.terms = begin->terms;
    } else if (begin->terms != state_.terms) {
      fail(ErrorCode::mismatch,
           fmt::format("the members disagree on the command: {} runs '{}', and {} runs '{}'",
                       state_.describe(*first), spell(state_.terms), state_.describe(rank),
                       spell(begin->terms)),
           "give every member the same one");
    }
  }
}

void SetupPhase::ask_for_listings() {
  const int least = state_.context.options.min_members;
  const bool may_do_without = state_.terms.operation != Operation::broadcast && least > 0 &&
                              !state_.terms.require_all &&
                              std::ssize(state_.ranks_where(&MemberState::active)) >= least;
  std::vector<Rank> listers;
  for (Rank rank = 0; rank < answers_.size(); ++rank) {
    MemberState& member = state_.members[rank];
    const bool offers = offers_files(state_.terms, rank, state_.roster[rank]);
    // Half a checkpoint looks like a whole one, so only the user can do without a listing.
    if (!member.active && !may_do_without && offers) {
      throw Failure(member.report.error.value_or(Error{}));
    }
    member.left_out = !member.active && offers;
    const auto& begin = answers_[rank].begin;
    if (!member.active || !begin) continue;
    member.wants_copy = wants_copy(state_.terms, rank, state_.roster[rank].stores);
    member.in_place = begin->in_place;
    const SourceFacts* source = source_of(rank);
    if (source == nullptr) continue;
    // The ranks of one node mostly name one folder, and one listing of it is enough.
    const auto twin = std::ranges::find_if(listers, [&](Rank other) {
      return !source->is_file && same_place(source->place, source_of(other)->place) &&
             member.in_place == state_.members[other].in_place;
    });
    member.has_files = twin == listers.end();
    answers_[rank].lister = member.has_files ? rank : *twin;
    if (member.has_files) listers.push_back(rank);
    if (source->is_file) refuse_delete(state_.terms, source->path);
  }
  if (state_.terms.operation == Operation::pull) {
    round_ = Round::list;
    awaited_ = election_.emplace(state_).awaited();
    return;
  }
  if (listers.empty()) {
    fail(ErrorCode::source, "no member has the source, so there is nothing to gather",
         "check the path");
  }
  union_ = TreeUnion(listers.size());
  ask(Round::list, listers, msg::List{});
}

msg::Mark SetupPhase::mark_order() {
  const bool link_in_use = std::ranges::any_of(
      answers_, [](const Answers& answers) { return answers.begin && answers.begin->has_link; });
  if (!election_)
    return {*source_of(state_.ranks_where(&MemberState::has_files).front()), link_in_use};
  const auto& root = election_->catalog().root;
  return {{.path = state_.terms.sources.front(),
           .is_file = !root,
           .attributes = root.value_or(Attributes{})},
          link_in_use};
}

void SetupPhase::ask_for_marks() {
  if (election_) {
    const Catalog& catalog = election_->catalog();
    if (catalog.single_file) refuse_delete(state_.terms, state_.terms.sources.front());
    check_not_empty(catalog.manifest, state_.terms.sources.front());
  }
  ask(Round::mark, state_.ranks_where(&MemberState::wants_copy), mark_order());
}

// A dry run leaves no marks, so it has only the looks of existing folders to go by.
Rank SetupPhase::store_of(Rank rank) const {
  const Answers& ours = answers_[rank];
  for (Rank other = 0; state_.terms.dry_run && ours.marked.place && other < rank; ++other) {
    const auto& theirs = answers_[other].marked.place;
    if (theirs && same_place(*theirs, *ours.marked.place)) return other;
  }
  return ours.looked && !ours.looked->marks.empty() ? ours.looked->marks.front().first : rank;
}

void SetupPhase::assign_writers() {
  std::vector<Sighting> sightings;
  for (const Rank rank : state_.ranks_where(&MemberState::wants_copy)) {
    MemberState& member = state_.members[rank];
    if (state_.destination.empty()) state_.destination = answers_[rank].marked.path;
    if (answers_[rank].marked.sees_source) {
      member.sees_source = true;
      continue;
    }
    const Rank store = store_of(rank);
    // Nodes that share a network folder, and gather in it, have all listed the same files.
    if (member.has_files && member.in_place &&
        std::ranges::any_of(sightings, [&](const Sighting& other) {
          return other.lowest_mark == store && other.has_files && other.in_place &&
                 answers_[other.rank].listing == answers_[rank].listing;
        })) {
      member.has_files = false;
      union_.withdraw(rank);
    }
    sightings.push_back({rank, store, member.has_files, member.in_place});
  }
  for (const DestinationGroup& store : elect_writers(sightings)) {
    state_.members[store.writer].writes = true;
    for (const Rank follower : store.followers) state_.members[follower].follows = store.writer;
  }
}

void SetupPhase::ask_for_fingerprints() {
  std::vector<PlanMember> planned;
  for (const Rank rank : state_.ranks_where(&MemberState::active)) {
    planned.push_back({.machine = state_.roster[rank].contact.network,
                       .role = state_.members[rank].writes ? RelayRole::relay : RelayRole::none,
                       .owns = state_.members[rank].has_files});
  }
  JobShape shape{.bytes = election_ ? election_->catalog().manifest.bytes() : union_.bytes(),
                 .hops = longest_way(planned),
                 .pulled = election_.has_value()};
  for (const Answers& answers : answers_) {
    if (answers.looked && answers.looked->may_reuse) shape.may_reuse = true;
    if (!answers.begin) continue;
    shape.upper_bound = tighter(shape.upper_bound, answers.begin->chunk_size);
    shape.rate_limit = tighter(shape.rate_limit, answers.begin->limit_rate);
  }
  granularity_ = choose_granularity(shape);
  round_bytes_ = choose_round_bytes(shape, granularity_);
  contested_ = union_.contested();
  round_ = Round::compare;
  for (const auto& [rank, files] : contested_) {
    ask(Round::compare, {rank},
        msg::Compare{.granularity = granularity_, .listed = to_runs(files)});
  }
}

void SetupPhase::conclude() {
  round_ = Round::over;
  const PlanBuilder builder{state_, answers_, granularity_, round_bytes_, mark_order()};
  if (election_) {
    agreement_ = builder.agree_on_pull(election_->catalog(), election_->lister());
    return;
  }
  for (const Rank writer : state_.ranks_where(&MemberState::writes)) {
    for (const Rank source : builder.sources_at(writer)) {
      if (source != writer) union_.track(source);
    }
  }
  const TreeUnion::Result merged =
      std::move(union_).settle(fingerprints_, state_.terms.on_conflict == OnConflict::first,
                               [&](Rank rank) { return state_.describe(rank); });
  check_not_empty(merged.manifest, builder.mark.source.path);
  agreement_ = builder.agree_on_union(merged);
}

void SetupPhase::check_not_empty(const Manifest& manifest, const std::string& path) const {
  const msg::Terms& terms = state_.terms;
  if (manifest.files() > 0) return;

  if (!terms.include.empty() || !terms.exclude.empty()) {
    fail_at(ErrorCode::source, path, "--include and --exclude leave no file to send",
            "check the patterns");
  }
  if (terms.delete_extra) {
    fail_at(ErrorCode::source, path, "the source is empty, and --delete would remove everything",
            "check the path");
  }
  if (terms.operation == Operation::pull)
    fail_at(ErrorCode::source, path, "the source has no files", "check the path");
  if (terms.operation != Operation::broadcast) {
    fail_at(ErrorCode::source, path,
            "every member's source is empty, so there is nothing to gather", "check the path");
  }
}

}  // namespace weightcast
