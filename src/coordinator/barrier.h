#pragma once

#include <map>
#include <string>

#include "coordinator/membership_server.h"

namespace weightcast {

// Collects an entry from every member, for as long as that takes, and then gives all of them to
// all. The loss of a member that has yet to enter ends the group.
class Barrier {
 public:
  explicit Barrier(MembershipServer& membership) : membership_(membership) {}

  void on_entry(Rank rank, std::string entry);
  void on_lost(Rank rank, const Error& error);
  void on_joined(Rank rank) { lost_.erase(rank); }

  // A member that is waiting here, if any is.
  [[nodiscard]] std::optional<Rank> someone_waiting() const;
  // In words.
  [[nodiscard]] std::string awaited() const;

 private:
  void end_if_hopeless();

  MembershipServer& membership_;
  std::map<Rank, std::string> entries_;
  std::map<Rank, Error> lost_;
};

}  // namespace weightcast
