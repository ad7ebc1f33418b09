#include "coordinator/barrier.h"

#include "base/strings.h"

namespace weightcast {

void Barrier::on_entry(Rank rank, std::string entry) {
  // The group may have formed without some, who will never enter.
  if (entries_.empty()) {
    for (const Absence& absence : membership_.absences())
      lost_.emplace(absence.rank, absence.error);
  }
  entries_[rank] = std::move(entry);
  if (entries_.size() < membership_.roster().size()) {
    end_if_hopeless();
    return;
  }
  msg::BarrierRelease all;
  for (auto& [from, text] : std::exchange(entries_, {})) all.entries.push_back(std::move(text));
  membership_.broadcaster().send(membership_.present(), {make_frame(0, all)},
                                 Broadcaster::Effect::held);
}

void Barrier::on_lost(Rank rank, const Error& error) {
  lost_.emplace(rank, error);
  end_if_hopeless();
}

void Barrier::end_if_hopeless() {
  for (const auto& [rank, error] : lost_) {
    if (!entries_.empty() && !entries_.contains(rank)) membership_.disband(error);
  }
}

std::optional<Rank> Barrier::someone_waiting() const {
  return entries_.empty() ? std::nullopt : std::optional(entries_.begin()->first);
}

std::string Barrier::awaited() const {
  std::vector<std::string> names;
  for (Rank rank = 0; rank < membership_.roster().size(); ++rank) {
    if (!entries_.contains(rank)) names.push_back(describe(membership_.roster(), rank));
  }
  return list_some(names);
}

}  // namespace weightcast
