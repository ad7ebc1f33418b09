#pragma once

#include <map>
#include <set>

#include "control/context.h"
#include "wire/frame.h"

namespace weightcast {

// Sends the same frames to many members, at a cost to the coordinator that does not depend on their
// size. Small ones go to each member directly. For large ones, such as a manifest, a roster or a
// report, each member is told its parent in a binary tree, and takes the frames from there:
// member/broadcast_receiver.h is that side. A member whose parent fails takes the rest from the
// coordinator.
class Broadcaster {
 public:
  // A member may exit as soon as it has acted on a report. So `held` frames take effect only once
  // every member has them, or after a moment.
  enum class Effect : std::uint8_t { at_once, held };
  static constexpr Seconds kLongestHold{2};

  // `roster` must outlive this.
  Broadcaster(const Context& context, const Roster& roster, std::function<void(Rank, Frame)> send)
      : context_(context), roster_(roster), send_(std::move(send)), next_id_(context.seed) {}

  // Each member gets them in order with whatever else it is sent.
  void send(const std::vector<Rank>& ranks, const std::vector<Frame>& frames,
            Effect effect = Effect::at_once);
  // False if the message is not for this.
  bool on_message(Rank rank, const Message& message);
  void on_lost(Rank rank);

 private:
  struct Item {
    explicit Item(Scheduler& loop) : deadline(loop) {}
    std::vector<Frame> pieces;
    std::set<Rank> ranks;
    std::set<Rank> lacking;
    Timer deadline;
  };

  void send_pieces(const Item& item, Rank rank, std::size_t first) const;
  void finish(std::uint64_t id);

  const Context& context_;
  const Roster& roster_;
  std::function<void(Rank, Frame)> send_;
  std::uint64_t next_id_;
  std::map<std::uint64_t, Item> items_;
};

}  // namespace weightcast
