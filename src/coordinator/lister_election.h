#pragma once

#include <map>

#include "coordinator/transfer_state.h"
#include "wire/catalog_pages.h"

namespace weightcast {

// Finds a member that can list a pull's origins. Rank 0 is asked first, since an origin throttles a
// crowd. Each time that all who were asked have failed, four times as many more are asked. Each
// call throws Failure if nobody can.
class ListerElection {
 public:
  explicit ListerElection(const TransferState& state) : state_(state) { ask_more(); }

  // Answers may still come after another has won.
  static bool concerns(const Message& message);
  // Whether this is the last that a member says when it has been asked.
  static bool ends_with(const Message& message);
  void on_message(Rank rank, const Message& message);
  void on_lost(Rank rank);

  // Makes the keys of `awaited` those that are being asked: none once there is a catalog.
  void update(std::map<Rank, int>& awaited) const;
  Catalog& catalog() { return catalog_; }
  [[nodiscard]] Rank lister() const { return lister_; }

 private:
  void ask_more();

  const TransferState& state_;
  Rank next_ = 0;
  std::size_t wave_ = 1;
  std::map<Rank, CatalogReader> asked_;
  std::optional<Error> error_;  // the most telling so far
  Catalog catalog_;
  Rank lister_ = 0;
};

}  // namespace weightcast
