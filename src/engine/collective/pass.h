#pragma once

#include <functional>
#include <memory>

#include "engine/exchange/exchange.h"

namespace weightcast {

// A member's part in NCCL's pass, which comes before the Exchange asks any supplier for bytes, and
// fills the same store. However it ends, the Exchange then fetches whatever is still missing.
class Pass {
 public:
  // Must live as long as `background`.
  Pass(const Context& context, Background& background, std::shared_ptr<Depot> depot,
       Exchange& exchange, std::function<void(const Message&)> send);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { stop(); }

  // Before Exchange::assemble().
  void begin(bool writes);
  void on(const msg::Pass& order);
  void on(const msg::Rendezvous& rendezvous);
  void on(const msg::PassOver& over);
  void stop();
  void describe(MemberStatus& status) const;

 private:
  class Driver;
  struct Signals;

  void on_lacking(ChunkList chunks);
  void on_driver_ended(const std::optional<Error>& failure);
  // Aborting may block, so it is done on a worker.
  void drop_kept();

  const Context& context_;
  Background& background_;
  std::shared_ptr<Depot> depot_;
  Exchange& exchange_;
  std::function<void(const Message&)> send_;
  std::shared_ptr<Signals> signals_;
  IndexSet lacking_;
  std::optional<Clock::time_point> began_;
  std::optional<int> gpu_;
  bool ended_ = false;
  bool broken_ = false;  // for some member
};

}  // namespace weightcast
