#include "coordinator/barrier.h"

#include "base/strings.h"

namespace weightcast {

void Barrier::on_entry(Rank rank, std::string word) {
  // The group may have formed without some, who will never speak.
  if (words_.empty()) {
    const auto absences = membership_.absences();
    for (Rank other = 0; other < absences.size(); ++other) {
      if (const auto& absence = absences[other]) lost_.emplace(other, *absence);
    }
  }
  words_[rank] = std::move(word);
  if (words_.size() < membership_.roster().size()) {
    end_if_hopeless();
    return;
  }
  msg::BarrierRelease all;
  for (auto& [speaker, said] : std::exchange(words_, {})) all.words.push_back(std::move(said));
  const Frame frame = make_frame(0, all);
  for (Rank listener = 0; listener < all.words.size(); ++listener)
    membership_.send(listener, frame);
}

void Barrier::on_lost(Rank rank, const Error& error) {
  lost_.emplace(rank, error);
  end_if_hopeless();
}

void Barrier::end_if_hopeless() {
  for (const auto& [rank, error] : lost_) {
    if (!words_.empty() && !words_.contains(rank)) membership_.disband(error);
  }
}

std::optional<Rank> Barrier::someone_waiting() const {
  return words_.empty() ? std::nullopt : std::optional(words_.begin()->first);
}

std::string Barrier::awaited() const {
  std::vector<std::string> names;
  for (Rank rank = 0; rank < membership_.roster().size(); ++rank) {
    if (!words_.contains(rank)) names.push_back(describe(membership_.roster(), rank));
  }
  return list_some(names);
}

}  // namespace weightcast
