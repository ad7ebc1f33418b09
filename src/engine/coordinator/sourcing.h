#pragma once

#include <set>

#include "core/dispatcher.h"
#include "core/shares.h"
#include "engine/coordinator/books.h"

namespace weightcast {

// Rank 0's side of a pull while the bytes flow: it hands out the shares, has each file checked as a
// whole by one relay, and sees that all members end with the same digests. Each call throws Failure
// if the job cannot go on.
class Sourcing {
 public:
  struct Terms {
    std::shared_ptr<const Layout> layout;
    std::vector<EntryId> hashed;  // the files for which the origin states a hash, in order
    bool indivisible = false;
    bool replicated = false;
  };

  // `dispatcher` must outlive this.
  Sourcing(Books& books, Dispatcher& dispatcher, Terms terms);

  void on_message(Rank rank, const Message& message);
  // After anything that may have changed who writes or relays.
  void follow_plan();

  // Set once every check has passed.
  [[nodiscard]] std::optional<Digest> seal() const {
    return checkers_.empty() ? content_ : std::nullopt;
  }

 private:
  void on_dropped(Rank rank, const msg::Dropped& dropped);
  void on_verified(Rank rank, const msg::Verified& verified);
  void send_shares();
  void assign_checks();
  [[noreturn]] void fail_stranded(ChunkId chunk) const;

  static constexpr Rank kUnassigned = UINT32_MAX;

  Books& books_;
  Dispatcher& dispatcher_;
  Terms terms_;
  Shares shares_;
  std::vector<Rank> relays_;
  std::set<Rank> stocked_;
  std::set<Rank> able_;         // to fetch, when last heard of
  std::set<Rank> cut_off_;      // from every source
  std::optional<Error> error_;  // the most telling reason for dropping a source
  std::set<std::pair<std::string, ErrorCode>> reported_;
  std::map<EntryId, Rank> checkers_;  // of the files that are still to pass
  bool voucher_lost_ = false;
  std::optional<Digest> content_;
};

}  // namespace weightcast
