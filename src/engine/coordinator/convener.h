#pragma once

#include <map>

#include "core/dispatcher.h"
#include "engine/coordinator/books.h"

namespace weightcast {

// Rank 0's side of NCCL's pass. It learns what each member lacks, tells all of them what is to
// travel, and calls the pass off for all as soon as one fails: an error in NCCL is local, and a
// member that is frozen causes none at all.
class Convener {
 public:
  // `ranks` have been told to take part.
  Convener(const Books& books, const Dispatcher& dispatcher, const std::vector<Rank>& ranks,
           std::uint32_t round_bytes);

  void on_message(Rank rank, const Message& message);
  void on_pulse(Rank rank);
  // The books say that a member has failed in some way.
  void on_setback();
  // Every kPulsePeriod.
  void tick();

 private:
  struct Seat {
    std::optional<msg::Lacking> lacking;
    Seconds silent{};
    bool done = false;
  };

  [[nodiscard]] std::vector<Rank> ranks() const;
  void lose(Rank rank, const std::string& what_happened);
  void begin_if_ready();
  void call_off(const Error& failure);

  const Books& books_;
  const Dispatcher& dispatcher_;
  std::uint32_t round_bytes_;
  std::map<Rank, Seat> seats_;  // empty once it is called off
  bool begun_ = false;
};

}  // namespace weightcast
