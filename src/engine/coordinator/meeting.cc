#include "engine/coordinator/meeting.h"

#include "base/strings.h"

namespace weightcast {

void Meeting::on_word(Rank rank, std::string word) {
  // The group may have formed without some, who will never speak.
  if (words_.empty()) {
    const auto absences = lobby_.absences();
    for (Rank other = 0; other < absences.size(); ++other) {
      if (const auto& absence = absences[other]) lost_.emplace(other, *absence);
    }
  }
  words_[rank] = std::move(word);
  if (words_.size() < lobby_.roster().size()) {
    end_if_hopeless();
    return;
  }
  msg::Words all;
  for (auto& [speaker, said] : std::exchange(words_, {})) all.words.push_back(std::move(said));
  const Frame frame = make_frame(0, all);
  for (Rank listener = 0; listener < all.words.size(); ++listener) lobby_.send(listener, frame);
}

void Meeting::on_lost(Rank rank, const Error& error) {
  lost_.emplace(rank, error);
  end_if_hopeless();
}

void Meeting::end_if_hopeless() {
  for (const auto& [rank, error] : lost_) {
    if (!words_.empty() && !words_.contains(rank)) lobby_.disband(error);
  }
}

std::optional<Rank> Meeting::someone_waiting() const {
  return words_.empty() ? std::nullopt : std::optional(words_.begin()->first);
}

std::string Meeting::awaited() const {
  std::vector<std::string> names;
  for (Rank rank = 0; rank < lobby_.roster().size(); ++rank) {
    if (!words_.contains(rank)) names.push_back(describe(lobby_.roster(), rank));
  }
  return list_some(names);
}

}  // namespace weightcast
