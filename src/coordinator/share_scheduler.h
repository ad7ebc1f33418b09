#pragma once

#include <set>

#include "coordinator/transfer_state.h"
#include "plan/gateway_trial.h"
#include "plan/route_controller.h"
#include "plan/shares.h"

namespace weightcast {

// The coordinator's side of a pull while the bytes flow: it hands out the shares, has each file
// checked as a whole by one relay, and sees that all members end with the same digests. Each call
// throws Failure if the job cannot go on.
class ShareScheduler {
 public:
  struct Terms {
    std::shared_ptr<const Layout> layout;
    std::vector<EntryId> hashed;  // the files for which the origin states a hash, in order
    bool indivisible = false;
    bool replicated = false;
  };

  // `controller` must outlive this. `spares_uplinks` if it is known for sure where the racks are.
  ShareScheduler(TransferState& state, RouteController& controller, Terms terms,
                 bool spares_uplinks);

  // After a takeover, before the member's Inventory.
  void on_resumed(Rank rank, const msg::Resume& resume);
  // Every kHeartbeatPeriod, before follow_plan().
  void tick();

  void on_message(Rank rank, const Message& message);
  // After anything that may have changed who writes or relays.
  void follow_plan();

  // Set once every check has passed.
  [[nodiscard]] std::optional<Digest> seal() const {
    return checkers_.empty() || was_sealed_ ? content_ : std::nullopt;
  }

 private:
  void on_dropped(Rank rank, const msg::Dropped& dropped);
  void on_verified(Rank rank, const msg::Verified& verified);
  void send_shares();
  void check_all_files();
  void assign_checks();
  [[noreturn]] void fail_stranded(ChunkId chunk) const;

  static constexpr Rank kUnassigned = UINT32_MAX;

  TransferState& state_;
  RouteController& controller_;
  Terms terms_;
  Shares shares_;
  GatewayTrial trial_{state_.bytes};
  std::vector<Rank> relays_;
  std::set<Rank> inventoried_;
  std::set<Rank> able_;         // to fetch, when last heard of
  std::set<Rank> cut_off_;      // from every source
  std::optional<Error> error_;  // the most telling reason for dropping a source
  std::set<std::pair<std::string, ErrorCode>> reported_;
  std::map<EntryId, Rank> checkers_;  // of the files that are still to pass
  std::set<Rank> checking_;           // that have been given some
  bool reference_lost_ = false;
  std::optional<Digest> content_;
  bool was_sealed_ = false;  // by an earlier coordinator
};

}  // namespace weightcast
