#pragma once

#include <map>

#include "engine/coordinator/books.h"
#include "engine/coordinator/supervision.h"

namespace weightcast {

// Takes a member that was restarted, joined late or froze at the start through the rounds that the
// others went through together. It comes as a receiver only: the manifest is settled.
class Admission {
 public:
  explicit Admission(Books& books) : books_(books) {}

  void open(Rank rank);
  void close(Rank rank) { waiting_.erase(rank); }
  [[nodiscard]] bool concerns(Rank rank) const { return waiting_.contains(rank); }

  // `supervision` is null while the others are still negotiating. Call resume() once it is not.
  void on_message(Rank rank, const Message& message, Supervision* supervision);
  void resume(Supervision& supervision);

 private:
  void on_begin(Rank rank, const msg::Begin& begin, Supervision& supervision);
  void let_in(Rank rank);

  Books& books_;
  std::map<Rank, std::optional<Message>> waiting_;  // with what each has said before resume()
};

}  // namespace weightcast
