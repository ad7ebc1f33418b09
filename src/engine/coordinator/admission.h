#pragma once

#include <map>

#include "engine/coordinator/books.h"
#include "engine/coordinator/supervision.h"

namespace weightcast {

// Takes a member that was restarted, joined late or froze at the start through the rounds that the
// others went through together. It comes as a receiver only: the manifest is settled. A new
// process must first show that it is making this call.
class Admission {
 public:
  explicit Admission(Books& books) : books_(books) {}

  // `lists` if it has been asked to list a pull's origins, and may yet answer that.
  void open(Rank rank, bool lists = false);
  void close(Rank rank) { waiting_.erase(rank); }
  [[nodiscard]] bool concerns(Rank rank) const { return waiting_.contains(rank); }
  // Those that are connected, and have said nothing for so long.
  [[nodiscard]] std::vector<Rank> idle_for(Seconds limit) const;

  // `supervision` is null while the others are still negotiating. Call resume() once it is not.
  void on_message(Rank rank, const Message& message, Supervision* supervision);
  void resume(Supervision& supervision);

 private:
  struct Latecomer {
    bool lists = false;
    std::optional<Message> said;  // before resume()
    Clock::time_point last_heard = Clock::now();
  };

  void on_begin(Rank rank, const msg::Begin& begin, Supervision& supervision);
  [[nodiscard]] std::optional<Error> objection_to(Rank rank, const msg::Begin& begin) const;
  void let_in(Rank rank);

  Books& books_;
  std::map<Rank, Latecomer> waiting_;
};

}  // namespace weightcast
