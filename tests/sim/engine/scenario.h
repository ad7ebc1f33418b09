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
    count
  };
  // Those of a TransferSession follow these.
  static constexpr int kJoining = -1;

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

  // Whether the members that are not struck must get every copy.
  [[nodiscard]] bool must_succeed() const;
  [[nodiscard]] std::string describe() const;
};

Script random_script(World& world);
// A broadcast of many files to healthy members.
Script healthy_script(World& world, std::size_t members);

std::string_view name_of(Incident::Kind kind);
std::string_view name_of_phase(int phase);

}  // namespace weightcast::sim
