// What a simulated group is asked to do, and what happens to it meanwhile.
#pragma once

#include "store/memory_store.h"
#include "world.h"

namespace weightcast::sim {

// One line of the script that every member runs.
struct Call {
  Transfer transfer;
  MemoryFolder::Files content;                              // that it should deliver
  std::vector<std::shared_ptr<MemoryFolder>> sources;       // by rank; null where there is none
  std::vector<std::shared_ptr<MemoryFolder>> destinations;  // by rank; some are the same
  std::vector<std::shared_ptr<MemoryFolder>> bases;  // by rank, or empty; null where there is none
  bool is_large = false;                             // see make_checking_sink()
};

struct Incident {
  enum class Kind : std::uint8_t {
    kill,
    restart,
    freeze,
    partition,
    disk_error,
    disk_hang,
    damage,
    cancel,
    split,   // it and some others reach only each other
    dawdle,  // it is late to make its next call
    slow,    // at a quarter of its rate, in one direction or both
    count
  };
  // Those of a TransferSession follow these.
  static constexpr int kJoining = -1;
  // For `rank`: whichever member has taken over.
  static constexpr Rank kSuccessor = UINT32_MAX;

  Kind kind = Kind::kill;
  Rank rank = 0;
  std::size_t call = 0;
  int phase = kJoining;  // it strikes when the member has come this far
  Seconds delay{};
  Seconds lasts{};  // or until the restart
};

struct Script {
  std::vector<std::string> hosts;  // by rank
  GroupOptions options;
  std::vector<Call> calls;
  std::vector<Incident> incidents;
  double rate = 0;       // of each link, in bytes a second
  bool resumes = false;  // a restarted member goes on at its last call, and not at the first
  bool stays = false;    // see Context
  std::vector<std::string> racks = std::vector<std::string>(hosts.size());  // by rank
  double uplinks = 1000;                         // of a rack, in hosts' links
  std::optional<std::pair<Rank, Rank>> blocked;  // they cannot reach each other
  std::optional<Rank> firewalled;                // it accepts no connections

  // Whether the members that are not struck must get every copy.
  [[nodiscard]] bool must_succeed() const;
  [[nodiscard]] std::string describe() const;
};

Script random_script(World& world);
// A broadcast of many files to healthy members.
Script healthy_script(World& world, std::size_t members);
// A broadcast to racks of 32 hosts with their ranks interleaved, and uplinks that are shared 4
// to 1. 1% of the hosts are slow, and 1% die, two coordinators among them.
Script racks_script(World& world, std::size_t members);

std::string_view name_of(Incident::Kind kind);
std::string_view name_of_phase(int phase);

}  // namespace weightcast::sim
