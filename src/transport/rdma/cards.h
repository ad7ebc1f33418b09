// Which cards libfabric can read through, and which of them to use.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/roster.h"
#include "weightcast/error.h"
#include "wire/transport_messages.h"

struct fi_info;

namespace weightcast {

// The pools of a relay's streams, with room to spare. A limit that binds below this is hopeless.
inline constexpr std::uint64_t kLeastLockable = 64 << 20;
inline constexpr const char* kLockRemedy =
    "run 'ulimit -l unlimited' first; in Docker pass --ulimit memlock=-1, and under systemd set "
    "LimitMEMLOCK=infinity";

// Immutable, so any thread may use it.
struct Card {
  // Throws Failure (transport) if it cannot register so much, or open an endpoint.
  void try_opening(std::size_t pool_bytes = 1) const;

  std::string provider;
  std::string name;       // what libfabric calls a domain: "mlx5_0", or "eth0" for `tcp`
  std::string network;    // what it calls a fabric
  bool connects = false;  // it has connected endpoints. Otherwise they are reliable datagram ones
  bool software = false;  // it only imitates RDMA, on ordinary sockets
  bool loopback = false;
  InterfaceAddress address;  // with its subnet. The `ip` is empty if it is addressed otherwise
  std::shared_ptr<fi_info> info;
};

// One for each name of each provider, the best provider first. Loads libfabric, and throws Failure
// (transport) if that fails.
std::vector<Card> list_cards();
// The same, of a list that libfabric gave on a machine with these `interfaces`.
std::vector<Card> cards_among(const fi_info* found,
                              const std::vector<InterfaceAddress>& interfaces);

struct CardWishes {
  std::vector<std::string> names;  // all that work, if empty
  bool required = false;           // the user asked for RDMA
};

// Cards of one provider, or else why there is none. It loads
// libfabric only where a device works, or the user asks.
struct CardChoice {
  std::vector<Card> cards;
  std::optional<msg::Fallback> otherwise;

  static CardChoice make(const CardWishes& wishes);

  // Those that may lead to a peer on this machine, or to one elsewhere.
  [[nodiscard]] std::vector<const Card*> towards(bool this_machine) const;
  // One in the bidder's subnet, or else the likeliest to be on its rail. Null if none can talk to
  // its card.
  [[nodiscard]] const Card* answering(const msg::Bid& bid, bool this_machine) const;
  // Why none of `cards`, which is not empty, answers.
  [[nodiscard]] Error why_none_answers(const msg::Bid& bid) const;
};

}  // namespace weightcast
