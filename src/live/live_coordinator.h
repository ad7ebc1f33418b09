#pragma once

#include "control/context.h"
#include "live/cohort.h"
#include "live/tensor_table.h"

namespace weightcast {

// The part of a publisher that decides which node fetches which version, from whom, and which
// versions each keeps. No chunk passes through it.
class LiveCoordinator : Pinned {
 public:
  // `own` leads to the publisher's own LiveMember. `on_change` is about nodes().
  LiveCoordinator(const Context& context, std::uint64_t run, std::unique_ptr<Connection> own,
                  Task on_change);

  void accept(std::unique_ptr<Connection> connection);
  // Once the publisher's own member holds it.
  void publish(const VersionInfo& info, std::shared_ptr<const TensorTable> table);
  // Tells all that this is an orderly end.
  void close();

  [[nodiscard]] const LiveNodes& nodes() const { return nodes_; }

 private:
  struct Published {
    VersionInfo info;
    std::shared_ptr<const TensorTable> table;
  };

  void on_message(Rank rank, const Envelope& envelope);
  void on_update(Rank rank, const msg::NodeUpdate& update);
  void on_lost(Rank rank, const Error& error);
  void tick();
  void replan_soon();
  void replan();
  void replan_cohorts();
  [[nodiscard]] Sequence target_at_peers(std::uint64_t selection, Sequence base) const;
  void assign(Rank rank, Sequence at_peers);
  [[nodiscard]] std::set<Sequence> versions_in_use() const;
  void choose_versions(Rank rank, const std::set<Sequence>& in_use, msg::Duties& duties);
  void send_duties(LiveNode& node, msg::Duties duties);

  const Context& context_;
  std::uint64_t run_;
  Task on_change_;
  LiveNodes nodes_;
  std::map<Sequence, Published> published_;                  // those that some node holds
  std::map<Sequence, Clock::time_point> bases_of_the_lost_;  // and when they left
  std::map<TransferId, Cohort> cohorts_;
  TransferId transfers_ = 0;
  bool replan_is_due_ = false;
  Clock::time_point replanned_at_;
  Timer replan_;
  Timer ticker_;
};

}  // namespace weightcast
