// The members of the public value types.
#include <algorithm>
#include <array>

#include "weightcast/cache.h"
#include "weightcast/text.h"

namespace weightcast {

std::string_view version() { return WEIGHTCAST_VERSION; }

std::string_view to_string(Operation operation) {
  return std::array{"broadcast", "all-gather", "gather", "pull"}.at(
      static_cast<std::size_t>(operation));
}

std::string_view to_string(Transport transport) {
  return std::array{"auto", "tcp", "rdma", "nccl"}.at(static_cast<std::size_t>(transport));
}

std::string_view to_string(OnConflict choice) {
  return choice == OnConflict::first ? "first" : "error";
}

std::string_view to_string(Compression choice) {
  return std::array{"auto", "always", "never"}.at(static_cast<std::size_t>(choice));
}

std::string_view to_string(CacheAction action) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"list", "warm", "pin", "unpin", "remove"});
  return kNames.at(static_cast<std::size_t>(action));
}

std::string_view to_string(DirectIo choice) {
  return std::array{"auto", "always", "never"}.at(static_cast<std::size_t>(choice));
}

std::string_view to_string(BenchMode mode) {
  return std::array{"none", "sender", "receiver", "memory"}.at(static_cast<std::size_t>(mode));
}

Carried& Carried::operator+=(const Carried& more) {
  return *this = {tcp + more.tcp, rdma + more.rdma, nccl + more.nccl};
}

std::string_view to_string(const Carried& carried) {
  const std::uint64_t all = carried.tcp + carried.rdma + carried.nccl;
  if (all == carried.tcp) return "tcp";
  if (all == carried.rdma) return "rdma";
  return all == carried.nccl ? "nccl" : "mixed";
}

std::string_view to_string(NodeState state) {
  return std::array{"complete", "failed", "stopped"}.at(static_cast<std::size_t>(state));
}

std::string_view to_string(Slowness slowness) {
  return std::array{"none", "downlink", "uplink", "disk"}.at(static_cast<std::size_t>(slowness));
}

std::string_view to_string(Change::Kind kind) {
  return std::array{"write", "remove", "kept"}.at(static_cast<std::size_t>(kind));
}

bool Report::ok() const {
  return !error && std::ranges::all_of(nodes, [](const NodeReport& node) {
    return node.state == NodeState::complete;
  });
}

const NodeReport* Report::self() const {
  const auto found = std::ranges::find(nodes, rank, &NodeReport::rank);
  return found == nodes.end() ? nullptr : &*found;
}

}  // namespace weightcast
