#include "launch/membership.h"

#include <fmt/core.h>

#include <cmath>

#include "base/digest.h"
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "launch/host_list.h"
#include "launch/launchers.h"
#include "launch/locality.h"
#include "launch/orders.h"
#include "launch/this_machine.h"
#include "net/addresses.h"
#include "weightcast/first_rank.h"

namespace weightcast {
namespace {

void set_rank(Membership& membership, std::int64_t rank, std::int64_t size) {
  if (size > limits::kMembers) {
    fail(ErrorCode::limit,
         fmt::format("a group of {} is past the limit of {} members", size, limits::kMembers),
         "start one member a node, or form several groups");
  }
  if (size < 1 || rank < 0 || rank >= size) {
    fail(ErrorCode::usage, fmt::format("there is no rank {} in a group of {}", rank, size),
         "ranks run from 0 to the world size minus one");
  }
  membership.rank = static_cast<Rank>(rank);
  membership.size = static_cast<std::uint32_t>(size);
}

// Below the ephemeral range, and clear of the ports of torchrun (29400, 29500) and NCCL (28028).
// There are several, so that a port that happens to be taken does not stop the job.
std::vector<std::uint16_t> ports_for_job(const std::string& job) {
  constexpr std::uint64_t kFirst = 20000;
  constexpr std::uint64_t kCount = 7000;
  std::vector<std::uint16_t> ports;
  for (const char attempt : {'a', 'b', 'c', 'd'}) {
    ports.push_back(static_cast<std::uint16_t>(kFirst + (stable_hash(job + attempt) % kCount)));
  }
  return ports;
}

// Above Linux's ephemeral ports. Each member of a host takes the first that is free.
std::vector<std::uint16_t> ports_for_members(const Membership& membership,
                                             const GroupOptions& options) {
  constexpr std::uint64_t kFirst = 61000;
  constexpr std::uint64_t kCount = 4500;
  constexpr std::uint64_t kForOneHost = 16;
  const auto& range = options.port_range;
  const std::uint64_t first = range ? range->first : kFirst + (membership.rendezvous % kCount);
  std::vector<std::uint16_t> ports;
  for (std::uint64_t port = first; port < first + kForOneHost && (!range || port <= range->last);
       ++port)
    ports.push_back(static_cast<std::uint16_t>(port));
  return ports;
}

// "HOST,HOST,...[:PORT]". The first is rank 0's.
HostPort take_coordinator(const std::string& text, std::vector<std::string>& others) {
  std::optional<HostPort> first;
  for (const std::string_view item : split(text, ',')) {
    const HostPort address = parse_host_port(item);
    if (first) others.push_back(address.host);
    if (!first) first = address;
    if (address.port && first->port.value_or(*address.port) != address.port) {
      fail(ErrorCode::usage, fmt::format("--coordinator {} names two ports", text),
           "give rank 0's port once, as in gpu01,gpu02:29700");
    }
    if (address.port) first->port = address.port;
  }
  return first.value_or(HostPort{});
}

void join_by_rank(Membership& membership, const GroupOptions& options, const Launch& launch) {
  const auto rank = options.rank ? options.rank : launch.rank;
  const auto size = options.world_size ? options.world_size : launch.size;
  const auto missing = [&](std::string_view what, std::string_view flag) {
    fail(ErrorCode::usage,
         launch.name.empty() ? fmt::format("{} is missing", what)
                             : fmt::format("{} does not give {}", launch.name, what),
         fmt::format("pass {}", flag));
  };
  if (!rank) missing("this member's rank", "--rank R");
  if (!size) missing("the number of members", "--world-size N");
  set_rank(membership, rank.value_or(0), size.value_or(0));
  if (membership.size == 1) return;

  constexpr std::size_t kHostsSearched = 6;
  const HostPort address = options.coordinator.empty()
                               ? HostPort{.host = launch.coordinator}
                               : take_coordinator(options.coordinator, membership.other_hosts);
  // From all over the job, since neighbours may be lost together.
  for (std::size_t i = launch.hosts.size(); i > 1;
       i -= std::min(i, 1 + (launch.hosts.size() / kHostsSearched)))
    membership.other_hosts.push_back(launch.hosts[i - 1]);
  if (address.host.empty()) missing("the host of rank 0", "--coordinator HOST[:PORT]");
  membership.coordinator = address.host;
  if (options.coordinator.empty()) membership.coordinator_variable = launch.coordinator_variable;
  if (address.port || launch.name.empty()) {
    membership.coordinator_ports = {address.port.value_or(kDefaultPort)};
    // Two jobs may have been given one port. If the user counts the members, some may have been
    // started in another way.
    if (!launch.job.empty() && !options.rank && !options.world_size)
      membership.credentials.job = stable_hash(launch.name + " " + launch.job);
  } else {
    const std::string job =
        launch.name + " " + (launch.job.empty() ? address.host : launch.job) + options.name;
    membership.coordinator_ports = ports_for_job(job);
    membership.credentials.job = stable_hash(job);
  }
  membership.rendezvous = stable_hash(fmt::format("{} {} {} {}", lower_case(address.host),
                                                  membership.coordinator_ports.front(),
                                                  membership.credentials.job, membership.size));
  membership.member_ports = ports_for_members(membership, options);
}

void join_by_invitation(Membership& membership, const GroupOptions& options) {
  if (!options.rank || !options.world_size ||
      !(options.rank == 0 ? static_cast<bool>(options.send_invitation)
                          : static_cast<bool>(options.receive_invitation))) {
    fail(ErrorCode::usage, "a group by invitation lacks a rank, a size or a callback",
         "set rank, world_size, and send_invitation on rank 0 or receive_invitation elsewhere");
  }
  set_rank(membership, *options.rank, *options.world_size);
  membership.restartable = false;
  if (membership.rank == 0) return;
  const Membership leader = read_invitation(options.receive_invitation()).membership;
  membership.credentials = leader.credentials;
  membership.coordinator = leader.coordinator;
  membership.coordinator_contact = leader.coordinator_contact;
}

void launch_others(Membership& membership, const GroupOptions& options) {
  membership.restartable = false;
  if (options.hosts.empty()) {
    set_rank(membership, 0, options.local);
    membership.local = true;
    membership.launched.assign(membership.size - 1, membership.host);
    return;
  }
  const HostSplit hosts = split_off_this_machine(distinct_hosts(options.hosts));
  set_rank(membership, 0, std::ssize(hosts.others) + 1);
  membership.stores = membership.stores && hosts.own_name.has_value();
  membership.host = hosts.own_name.value_or(membership.host);
  membership.launched = hosts.others;
}

void check_group_options(const GroupOptions& options) {
  check_access_flags(options.no_auth, options.tls);
  for (const Seconds timeout : {options.peer_timeout, options.join_timeout}) {
    if (std::isnan(timeout.count()) || timeout <= Seconds(0))
      fail(ErrorCode::usage, "a timeout is not above 0", "give it in seconds, such as 60");
  }
}

Membership completed(Membership membership, const GroupOptions& options,
                     const Environment& environment) {
  constexpr std::uint16_t kStatusPort = 28029;  // next to NCCL's
  membership.status_address =
      parse_listen_address(options.status_address, {"127.0.0.1", kStatusPort}, "--status-address");
  membership.name_may_appear_later = environment("KUBERNETES_SERVICE_HOST") ||
                                     environment("JOB_COMPLETION_INDEX") ||
                                     environment("PET_NNODES") || environment("LWS_GROUP_SIZE");
  membership.credentials.tls = options.tls;
  const auto listed = options.host_localities.find(membership.host);
  const bool is_listed = options.locality.empty() && listed != options.host_localities.end();
  membership.locality = find_locality(is_listed ? listed->second : options.locality, environment);
  if (!options.no_auth && !membership.coordinator_contact)
    membership.credentials.token = membership.coordinator.empty()
                                       ? fresh_token()
                                       : load_token(options.token, options.token_file);
  return membership;
}

}  // namespace

Membership resolve_membership(const GroupOptions& options, const Environment& environment,
                              bool may_be_alone) {
  check_group_options(options);
  Membership membership{
      .host = local_host_name(), .stores = options.keeps_copy, .supplies = !options.keeps_copy};
  const bool all_given = options.rank && options.world_size && !options.coordinator.empty();
  const bool any_given = options.rank || options.world_size || !options.coordinator.empty();
  const bool invited = options.send_invitation || options.receive_invitation;
  const bool launches_others = !options.hosts.empty() || options.local != 0;
  const bool told_of_others = all_given || invited || launches_others;
  const auto launch = options.alone || told_of_others ? std::nullopt : detect_launcher(environment);
  if (options.alone ||
      (is_switched_on(environment(kAloneVariable)) && !invited && !launches_others) ||
      (may_be_alone && !told_of_others && !launch && !any_given)) {
    set_rank(membership, 0, 1);
  } else if (invited) {
    join_by_invitation(membership, options);
  } else if (all_given) {
    join_by_rank(membership, options, {});
  } else if (launches_others) {
    launch_others(membership, options);
  } else if (launch || any_given) {
    join_by_rank(membership, options, launch.value_or(Launch{}));
  } else {
    fail(ErrorCode::usage, "there is no group to join",
         "form one with --hosts a,b,c (or --hostfile F), with --local N, with --rank R "
         "--world-size N --coordinator HOST, or run under torchrun, mpirun, srun, Kubeflow, a "
         "LeaderWorkerSet or an Indexed Job; or pass --alone");
  }
  if (options.min_members < 0 || std::cmp_greater(options.min_members, membership.size)) {
    fail(ErrorCode::usage,
         fmt::format("--min-members is {} in a group of {}", options.min_members, membership.size),
         "give a number from 1 to the world size");
  }
  return completed(std::move(membership), options, environment);
}

Membership live_membership(const GroupOptions& options, const std::string& publisher, Rank rank) {
  check_group_options(options);
  return completed({.rank = rank,
                    .size = limits::kMembers,
                    .host = local_host_name(),
                    .credentials = {.job = stable_hash("live weights")},
                    .coordinator = publisher},
                   options, environment_variable);
}

Membership membership_in(const Launch& launch, const GroupOptions& options) {
  check_group_options(options);
  Membership membership{.host = local_host_name()};
  join_by_rank(membership, {}, launch);
  return completed(std::move(membership), options, environment_variable);
}

}  // namespace weightcast
