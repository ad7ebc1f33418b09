#include "invariants.h"

#include <fmt/core.h>
#include <stdexcept>

namespace weightcast::sim {
namespace {

bool has(const MemoryFolder::Files& files, const std::string& path, const std::string& bytes) {
  const auto found = files.find(path);
  return found != files.end() && (found->second.get() == &bytes || *found->second == bytes);
}

bool gets_copy(const Call& call, Rank rank) {
  const Transfer& transfer = call.transfer;
  return !transfer.options.dry_run &&
         (transfer.operation != Operation::gather ||
          call.destinations[rank] ==
              call.destinations.at(static_cast<std::size_t>(transfer.options.root)));
}

}  // namespace

Invariants::Invariants(const Script& script) : script_(script) {
  for (const Call& call : script.calls) {
    for (const auto* folders : {&call.sources, &call.destinations}) {
      for (const auto& folder : *folders) {
        if (folder) at_first_[folder.get()] = folder->files();
      }
    }
  }
}

void Invariants::check_folders_of(Rank rank) const {
  for (const Call& call : script_.calls) {
    const auto& source = call.sources[rank];
    if (source && source != call.destinations[rank]) check_folder(*source, call, true, false);
    check_folder(*call.destinations[rank], call, source == call.destinations[rank],
                 gets_copy(call, rank));
  }
}

void Invariants::check_folder(const MemoryFolder& folder, const Call& call, bool is_source,
                              bool is_destination) const {
  const MemoryFolder::Files& before = at_first_.at(&folder);
  const MemoryFolder::Files now = folder.files();
  for (const auto& [path, bytes] : now) {
    if (!has(before, path, *bytes) && !(is_destination && has(call.content, path, *bytes)))
      throw std::logic_error(fmt::format("wrong bytes in {}/{}", folder.path, path));
  }
  // A gather that does without a member does not know of that member's files.
  const bool may_be_partial = script_.options.min_members > 0;
  const auto is_new = [&](const auto& file) { return !has(before, file.first, *file.second); };
  const auto is_there = [&](const auto& file) { return has(now, file.first, *file.second); };
  if (!may_be_partial && std::ranges::any_of(now, is_new) &&
      !std::ranges::all_of(call.content, is_there))
    throw std::logic_error(fmt::format("only some of the files were published in {}", folder.path));
  for (const auto& [path, bytes] : before) {
    const bool may_go = !is_source && is_destination && call.transfer.options.delete_extra &&
                        (may_be_partial || !call.content.contains(path));
    if (!now.contains(path) && !may_go)
      throw std::logic_error(fmt::format("{}/{} was removed", folder.path, path));
  }
}

void Invariants::check_report(Rank rank, const Call& call, const Report& report,
                              bool must_succeed) const {
  const auto own = std::ranges::find(report.nodes, static_cast<int>(rank), &NodeReport::rank);
  if (own == report.nodes.end() || own->state != NodeState::complete) {
    if (!must_succeed) return;
    const Error why =
        report.error.value_or(own == report.nodes.end() ? Error{} : own->error.value_or(Error{}));
    throw std::logic_error(fmt::format("healthy rank {} got no copy: {}", rank, why.cause));
  }
  const bool is_root = std::cmp_equal(rank, call.transfer.options.root);
  if (!gets_copy(call, rank) || (call.transfer.operation == Operation::gather && !is_root)) return;
  const bool gathers = call.transfer.operation == Operation::gather ||
                       call.transfer.operation == Operation::all_gather;
  if (gathers && script_.options.min_members > 0 && (!report.ok() || report.nodes.size() == 1))
    return;
  const MemoryFolder::Files files = call.destinations[rank]->files();
  for (const auto& [path, bytes] : call.content) {
    if (!has(files, path, *bytes))
      throw std::logic_error(
          fmt::format("rank {} is said to be complete, and lacks {}", rank, path));
  }
}

}  // namespace weightcast::sim
