// Racks, and the plans that go by them.
#include "core/topology.h"

#include <rapidcheck/gtest.h>

#include "launch/host_list.h"
#include "launch/locality.h"
#include "plan/gateway_trial.h"
#include "plan/route_controller.h"
#include "plan/send_queue.h"
#include "support.h"

namespace weightcast {
namespace {

Roster roster_in(const std::vector<std::string>& localities) {
  Roster roster;
  for (const std::string& locality : localities)
    roster.push_back({.contact = {.network = roster.size()}, .locality = locality});
  return roster;
}

std::vector<RouteController::Member> routed_in(const Roster& roster, bool all_own, Rank owner = 0) {
  const Topology topology(roster);
  std::vector<RouteController::Member> members;
  members.reserve(roster.size());
  for (Rank rank = 0; rank < roster.size(); ++rank) {
    members.push_back({.rank = rank,
                       .machine = rank,
                       .writes = true,
                       .owns = all_own || rank == owner,
                       .place = topology.places[rank],
                       .name_order = topology.name_order[rank]});
  }
  return members;
}

TEST(Topology, APlaceWithOneMachineIsNone) {
  const Topology topology(roster_in({"p/a", "p/b", "p/a", "p/c", "", "q/a"}));
  const auto& places = topology.places;
  EXPECT_EQ(places[0], places[2]);
  EXPECT_EQ(places[1], places[3]);
  EXPECT_EQ(shared_levels(places[0], places[1]), 1U);
  EXPECT_EQ(places[4], places[5]);
  EXPECT_EQ(shared_levels(places[0], places[5]), 0U);
}

TEST(Topology, WithNoLocalityItGoesByDistanceSubnetAndName) {
  Roster roster = roster_in(std::vector<std::string>(7));
  const std::array hosts{"g1", "far1", "h10", "g10", "far2", "h9", "g9"};
  for (Rank rank = 0; rank < roster.size(); ++rank) {
    Peer& peer = roster[rank];
    peer.host = hosts.at(rank);
    peer.subnet = peer.host.starts_with('h') ? "second" : "first";
    peer.round_trip = Seconds(peer.host.starts_with("far") ? 0.04 : 1e-4 * rank);
  }
  const RouteController controller(routed_in(roster, false), 1 << 30, 1 << 16);
  EXPECT_THAT(controller.relays(), ElementsAre(6, 3, 5, 2, 1, 4));
}

// Follows one lane from its owner. Fails unless it reaches every member, and enters no place twice.
void check_lane(const Plan& plan, const Roster& roster, const std::set<Rank>& dead, Lane lane,
                std::map<Rank, int>& lanes_sent) {
  const Topology topology(roster);
  std::map<Place, int> entries;
  std::set<Rank> reached{lane / 2};
  for (std::size_t before = 0; std::exchange(before, reached.size()) != reached.size();) {
    for (const auto& [rank, routes] : plan) {
      const auto route = std::ranges::find_if(routes, [&](const Route& each) {
        return each.lanes.empty() || std::ranges::count(each.lanes, lane) > 0;
      });
      if (route == routes.end() || !reached.contains(route->upstream) ||
          !reached.insert(rank).second)
        continue;
      ++lanes_sent[route->upstream];
      for (Place place = topology.places[rank];
           place.size() > shared_levels(place, topology.places[route->upstream]); place.pop_back())
        RC_ASSERT(++entries[place] == 1);
    }
  }
  RC_ASSERT(reached.size() + dead.size() == roster.size());
}

RC_GTEST_PROP(Racks, EachByteEntersEachPlaceOnceAndNoLinkCarriesItTwice, ()) {
  const auto size = *rc::gen::inRange<Rank>(2, 200);
  std::vector<std::string> localities(size);
  const int pods = *rc::gen::inRange(1, 4);
  const int racks = *rc::gen::inRange(1, 9);
  for (std::string& locality : localities)
    locality = fmt::format("{}/{}", *rc::gen::inRange(0, pods), *rc::gen::inRange(0, racks));
  const Roster roster = roster_in(localities);
  const bool all_own = *rc::gen::arbitrary<bool>();
  const auto owner = *rc::gen::inRange<Rank>(0, size);
  auto members = routed_in(roster, all_own, owner);
  RouteController controller(members, 1 << 30, 1 << 16);
  auto dead = *rc::gen::container<std::set<Rank>>(
      std::min(size / 3, 4U), rc::gen::resize(100, rc::gen::inRange<Rank>(0, size)));
  dead.erase(owner);
  for (const Rank rank : dead) {
    members[rank].writes = members[rank].owns = false;
    controller.update(members[rank]);
  }
  controller.take_changes();

  std::map<Rank, int> lanes_sent;
  for (const unsigned stripe : {0U, 1U})
    check_lane(controller.plan(), roster, dead, lane_of(owner, stripe), lanes_sent);
  for (const auto& [rank, lanes] : lanes_sent) RC_ASSERT(lanes <= 2);
}

TEST(Racks, TheGatewaysAreThoseOfTheWidestPlacesThatDiffer) {
  const auto gateways = [](const std::vector<std::string>& localities) {
    return RouteController(routed_in(roster_in(localities), true), 1, 1).gateways();
  };
  EXPECT_THAT(gateways({"p/a", "p/b", "p/a", "p/b"}), ElementsAre(0, 1));
  EXPECT_THAT(gateways({"p/a", "p/b", "p/a", "p/b", "q/a", "q/a"}), ElementsAre(0, 4));
  EXPECT_THAT(gateways({"p/a", "p/a"}), ElementsAre());
}

TEST(Racks, AllFetchOnlyIfThatIsMuchFaster) {
  const auto keeps_to_gateways = [](std::uint64_t total, std::uint64_t gain_of_all) {
    GatewayTrial trial(total);
    bool has_tried = false;
    for (std::uint64_t tick = 0, held = 0; tick < 60; ++tick) {
      has_tried = has_tried || !trial.only_gateways();
      trial.tick(held += trial.only_gateways() ? 100 : gain_of_all);
    }
    return std::pair(trial.only_gateways(), has_tried);
  };
  EXPECT_EQ(keeps_to_gateways(1'000'000, 110), std::pair(true, true));
  EXPECT_EQ(keeps_to_gateways(1'000'000, 200), std::pair(false, true));
  EXPECT_EQ(keeps_to_gateways(10'000, 200), std::pair(true, false));
}

TEST(Reachability, ARingOfThreeWithABlockedPairStillGivesEachAnUpstream) {
  RouteController controller(routed_in(roster_in({"", "", ""}), true), 1 << 30, 1 << 16);
  for (int tick = 0; tick < 20; ++tick) {
    controller.take_changes();
    for (Rank rank = 0; rank < 3; ++rank) {
      Heartbeat heartbeat{.assembled =
                              tick > 15 && std::ranges::count(controller.relays(), rank) > 0};
      for (const Route& route : controller.plan().at(rank))
        heartbeat.in.push_back({.peer = route.upstream, .unanswered = rank + route.upstream == 3});
      controller.on_heartbeat(rank, heartbeat);
    }
    controller.tick();
  }
  for (const auto& [rank, routes] : controller.plan()) {
    EXPECT_FALSE(routes.empty()) << rank;
    for (const Route& route : routes) EXPECT_NE(rank + route.upstream, 3U);
  }
  EXPECT_THAT(controller.reachability().unreached_by(1), ElementsAre(2));
}

TEST(SendQueue, GivesALateMemberTheNewestFirstInWholeRanges) {
  Manifest manifest;
  manifest.append(file("f", 6 << 12));
  const Layout layout(manifest, {.chunk_bytes = 1 << 12, .batch_bytes = 2 << 12});
  SendQueue queue;
  queue.push({Part::bytes, {0, 1, 2, 3}, {1, 2, 3, 4}});
  EXPECT_THAT(queue.pop(layout, 9).chunks, ElementsAre(2, 3));
  queue.push({Part::bytes, {4, 5}, {5, 6}});
  EXPECT_THAT(queue.pop(layout, 9).chunks, ElementsAre(4, 5));
  EXPECT_THAT(queue.pop(layout, 9).chunks, ElementsAre(0, 1));
  EXPECT_TRUE(queue.empty());
}

TEST(Locality, ComesFromTheFlagTheVariableOrSlurm) {
  std::map<std::string, std::string> variables{{"SLURM_TOPOLOGY_ADDR", "gpu07"}};
  const Environment environment = [&](const char* name) {
    return variables.contains(name) ? std::optional(variables[name]) : std::nullopt;
  };
  EXPECT_EQ(find_locality("", environment), "");
  variables = {{"SLURM_TOPOLOGY_ADDR", "s0..s3.gpu07.example"},
               {"SLURM_TOPOLOGY_ADDR_PATTERN", "switch.switch.switch.node"}};
  EXPECT_EQ(find_locality("", environment), "s0/s3");
  variables["WEIGHTCAST_LOCALITY"] = " /eu-west//pod2 / rack7/\r";
  EXPECT_EQ(find_locality("", environment), "eu-west/pod2/rack7");
  EXPECT_EQ(find_locality("a/b", environment), "a/b");
  EXPECT_THAT(error_of([&] { find_locality("1/2/3/4/5/6/7/8/9", environment); }).cause,
              HasSubstr("8 levels"));
}

TEST(Locality, MayEndALineOfAHostFile) {
  using Localities = std::map<std::string, std::string>;
  for (const char* text : {"me@a locality=p/r\nb", "a slots=8 locality=p/r/ # x\r\nb:8",
                           "a\tLocality = \"p/r\" slots=8\nb\nA", "a\nb\nA locality=p/r\n"}) {
    Localities localities;
    EXPECT_EQ(parse_host_file(text, "hosts", &localities).size(), 2U) << text;
    EXPECT_EQ(localities, (Localities{{"a", "p/r"}})) << text;
  }
  EXPECT_THAT(
      error_of([] { parse_host_file("a[1-2] locality=x\na2 locality=y", "hosts"); }).message(),
      HasSubstr("line 2: a2 has two localities, x and y"));
}

}  // namespace
}  // namespace weightcast
