#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/manifest.h"
#include "weightcast/report.h"

namespace weightcast {

enum class Health : std::uint8_t { alive, delayed, dead, last = dead };

// What is said of a member. A higher version overrules a lower one, and at the same version worse
// news wins. A member that hears ill of itself answers with a higher version.
struct HealthClaim {
  Rank rank = 0;
  std::uint32_t version = 0;
  Health health = Health::alive;

  bool operator==(const HealthClaim&) const = default;
};

// One member's view of the health ring. It watches the previous and the next rank, so its cost does
// not grow with the group, and it reaches past those that are silent. Events and time go in, and
// the links to keep come out.
class Ring {
 public:
  // `machines` is by rank. Its times are shares of the peer timeout, but for a beat's bounds.
  Ring(Rank self, std::vector<std::uint64_t> machines, Seconds peer_timeout);

  [[nodiscard]] Seconds beat_period() const;
  [[nodiscard]] Seconds delay() const { return timeout_ / 12; }

  // Once a beat.
  void advance();
  void heard_from(Rank rank);
  void merge(const std::vector<HealthClaim>& claims);
  // On better authority than silence: rank 0 saw this member go, or come back.
  void declare(Rank rank, Health health);

  // The members to keep a link to, and to call again each beat while there is none.
  [[nodiscard]] std::set<Rank> links() const;
  [[nodiscard]] Health health(Rank rank) const;

  // Keep-alives carry the hash, and the claims travel only where two hashes differ.
  [[nodiscard]] std::uint64_t hash() const { return hash_; }
  [[nodiscard]] std::vector<HealthClaim> claims() const;

  struct News {
    Rank rank = 0;
    Health was = Health::alive;
    Health is = Health::alive;
  };
  std::vector<News> take_news() { return std::exchange(news_, {}); }

 private:
  [[nodiscard]] HealthClaim rumour_of(Rank rank) const;
  void believe(const HealthClaim& claim);
  void look_along(bool forward, std::set<Rank>& watched) const;

  Rank self_;
  std::vector<std::uint64_t> machines_;
  Seconds timeout_;
  std::map<Rank, HealthClaim> claims_;  // only of members of whom anything was ever said
  std::uint64_t hash_ = 0;
  struct Watch {
    Seconds silence{};
    Seconds unneeded{};
  };
  std::map<Rank, Watch> watches_;
  std::vector<News> news_;
};

}  // namespace weightcast
