// One rank of each node goes first, to fill a cache for instance, while the others wait.
//
//   auto turn = weightcast::FirstRank::enter({});  // blocks, unless this rank is a first one
//   load_or_build_cache();
//   turn.leave();
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "weightcast/error.h"
#include "weightcast/options.h"

namespace weightcast {

// Set this variable for whatever runs inside. It then works alone unless it starts members of its
// own, as the other ranks are not there to join it.
inline constexpr const char* kAloneVariable = "WEIGHTCAST_ALONE";

// One thread at a time may call it, and a forked child must not use it.
class FirstRank {
 public:
  // Whose first ranks the others wait for.
  enum class Scope : std::uint8_t { job, node };

  // Every rank calls it. A node's first rank is the one that the launcher calls local rank 0, or
  // else the lowest. With no launcher, a process is a first rank by itself.
  //
  // On a first rank it returns when the others have arrived. On those it returns when the first
  // ranks have left, however long they take. Throws Failure if one of them fails or is lost.
  static FirstRank enter(const GroupOptions& options, Scope scope = Scope::job,
                         const Cancellation& cancellation = {});

  FirstRank(FirstRank&& other) noexcept;
  FirstRank& operator=(FirstRank&& other) noexcept;
  FirstRank(const FirstRank&) = delete;
  FirstRank& operator=(const FirstRank&) = delete;
  // A first rank that has not left counts as lost.
  ~FirstRank();

  [[nodiscard]] bool is_first() const;
  // What this node's first rank left with.
  [[nodiscard]] int status() const;

  // These two do nothing on a rank that is not first, or that has called one of them before.

  // Lets the others in. With Scope::job it waits for the other nodes' first ranks, and throws
  // Failure if one of them fails or is lost.
  void leave(int status = 0);
  // The waiting ranks get a Failure that carries this text.
  void fail(const std::string& why);

 private:
  class Impl;
  explicit FirstRank(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace weightcast
