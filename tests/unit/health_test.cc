// The simulator in tests/sim covers the route controller and the ring as wholes. These are their
// corners.
#include "core/ring.h"
#include "health/status_report.h"
#include "plan/route_controller.h"
#include "support.h"

namespace weightcast {
namespace {

// Lets time pass, in which the ring hears from just these members.
void pass(Ring& ring, int beats, std::initializer_list<Rank> talking) {
  for (int beat = 0; beat < beats; ++beat) {
    for (const Rank rank : talking) ring.heard_from(rank);
    ring.advance();
  }
}

TEST(Ring, ReachesPastASilentMemberAndThenDeclaresItDead) {
  Ring ring(0, {0, 1, 2, 3, 4}, Seconds(60));
  pass(ring, 4, {4});
  EXPECT_THAT(ring.links(), ElementsAre(1, 4));
  pass(ring, 3, {4});
  EXPECT_EQ(ring.health(1), Health::delayed);
  EXPECT_THAT(ring.links(), ElementsAre(1, 2, 4));
  pass(ring, 52, {2, 4});
  EXPECT_EQ(ring.health(1), Health::delayed);
  pass(ring, 2, {2, 4});
  EXPECT_EQ(ring.health(1), Health::dead);
  EXPECT_THAT(ring.links(), ElementsAre(2, 4));
}

TEST(Ring, SkipsAMachineWithTwoSilentMembers) {
  Ring ring(0, {0, 7, 7, 7, 7, 5, 6, 8}, Seconds(60));
  pass(ring, 14, {7});
  EXPECT_TRUE(ring.links().contains(5));
  EXPECT_FALSE(ring.links().contains(6));
}

TEST(Ring, AMemberThatHearsIllOfItselfPutsThatRight) {
  Ring watcher(0, {0, 1, 2}, Seconds(60));
  Ring sleeper(1, {0, 1, 2}, Seconds(60));
  pass(watcher, 8, {2});
  EXPECT_NE(watcher.hash(), sleeper.hash());
  sleeper.merge(watcher.claims());
  watcher.merge(sleeper.claims());
  EXPECT_EQ(watcher.health(1), Health::alive);
  EXPECT_EQ(watcher.hash(), sleeper.hash());
  pass(watcher, 62, {1, 2});
  EXPECT_THAT(watcher.links(), ElementsAre(1, 2));
}

TEST(Trees, EveryMemberSendsNoMoreThanItReceives) {
  for (const Rank size : {2U, 3U, 34U, 35U, 1024U}) {
    std::vector<PlanMember> members(size);
    for (Rank rank = 0; rank < size; ++rank)
      members[rank] = {rank, rank, RelayRole::relay, rank == 0};
    std::map<Rank, std::size_t> lanes_sent;
    for (const auto& [rank, routes] : make_plan(Shape::trees, members)) {
      std::vector<Lane> lanes;
      for (const Route& route : routes) {
        lanes_sent[route.upstream] += route.lanes.size();
        lanes.insert(lanes.end(), route.lanes.begin(), route.lanes.end());
      }
      EXPECT_THAT(lanes, ElementsAre(0, 1));
    }
    EXPECT_THAT(lanes_sent, testing::Each(testing::Pair(testing::_, testing::Le(2)))) << size;
  }
}

TEST(RouteController, BlamesNobodyWhenTheWholeClusterSlowsDown) {
  std::vector<RouteController::Member> members(6);
  for (Rank rank = 0; rank < 6; ++rank) members[rank] = {rank, rank, true, true};
  RouteController controller(members, 1ULL << 40, 1 << 16);
  Plan plan;
  for (int tick = 0; tick < 200; ++tick) {
    for (auto& [rank, routes] : controller.take_changes()) plan[rank] = routes;
    const std::uint64_t bytes = tick / 25 % 2 == 0 ? 8 << 20 : 1 << 20;
    std::vector<Heartbeat> heartbeats(6, {.span = kHeartbeatPeriod});
    for (const auto& [rank, routes] : plan) {
      ASSERT_EQ(routes.size(), 1U);
      heartbeats[rank].in.push_back({.peer = routes[0].upstream, .bytes = bytes});
      heartbeats[routes[0].upstream].out.push_back({.peer = rank, .strained = true});
    }
    for (Rank rank = 0; rank < 6; ++rank) controller.on_heartbeat(rank, heartbeats[rank]);
    controller.tick();
  }
  for (Rank rank = 0; rank < 6; ++rank) EXPECT_EQ(controller.slowness(rank), Slowness::none);
}

// Otherwise its links may only have shared an uplink with theirs.
TEST(RouteController, NamesAMemberOnlyOnceTheOthersAreFastWithoutIt) {
  constexpr Rank kSlow = 3;
  constexpr std::uint64_t kUsual = 8 << 20;
  std::vector<RouteController::Member> members(6);
  for (Rank rank = 0; rank < 6; ++rank) members[rank] = {rank, rank, rank != 0, rank == 0};
  RouteController controller(members, 1ULL << 40, 1 << 16);
  const auto run = [&](std::uint64_t bytes_without_it) {
    for (int tick = 0; tick < 40; ++tick) {
      controller.take_changes();
      const bool relays = std::ranges::count(controller.relays(), kSlow) > 0;
      std::vector<Heartbeat> heartbeats(6, {.span = kHeartbeatPeriod});
      for (const auto& [rank, routes] : controller.plan()) {
        if (routes.empty()) continue;
        const std::uint64_t bytes = relays ? kUsual : bytes_without_it;
        heartbeats[rank].in.push_back({routes[0].upstream, rank == kSlow ? kUsual / 8 : bytes});
        heartbeats[routes[0].upstream].out.push_back({.peer = rank, .strained = rank == kSlow});
      }
      for (Rank rank = 0; rank < 6; ++rank) controller.on_heartbeat(rank, heartbeats[rank]);
      controller.tick();
    }
  };
  run(kUsual / 3);
  EXPECT_THAT(controller.relays(), testing::Not(testing::Contains(kSlow)));
  EXPECT_EQ(controller.slowness(kSlow), Slowness::none);
  run(kUsual);
  EXPECT_EQ(controller.slowness(kSlow), Slowness::downlink);
}

// Just after a change of plan, only the straggler's own link can be read.
TEST(RouteController, AStragglerIsNotPardonedForBeingAsFastAsItself) {
  constexpr Rank kSlow = 3;
  constexpr std::uint64_t kUsual = 8 << 20;
  std::vector<RouteController::Member> members(6);
  for (Rank rank = 0; rank < 6; ++rank) members[rank] = {rank, rank, rank != 0, rank == 0};
  RouteController controller(members, 1ULL << 40, 1 << 16);
  Plan plan;
  const auto tick = [&](std::uint64_t slow_bytes, bool others_are_read) {
    for (auto& [rank, routes] : controller.take_changes()) plan[rank] = routes;
    std::vector<Heartbeat> heartbeats(6, {.span = kHeartbeatPeriod});
    for (const auto& [rank, routes] : plan) {
      if (routes.empty() || (rank != kSlow && !others_are_read)) continue;
      heartbeats[rank].in.push_back(
          {.peer = routes[0].upstream, .bytes = rank == kSlow ? slow_bytes : kUsual});
      heartbeats[routes[0].upstream].out.push_back({.peer = rank, .strained = rank == kSlow});
    }
    for (Rank rank = 0; rank < 6; ++rank) controller.on_heartbeat(rank, heartbeats[rank]);
    controller.tick();
  };
  for (int ticks = 0; ticks < 100 && controller.slowness(kSlow) == Slowness::none; ++ticks)
    tick(kUsual / 8, true);
  for (int ticks = 0; ticks < 8; ++ticks) tick(kUsual / 4, false);
  EXPECT_EQ(controller.slowness(kSlow), Slowness::downlink);
}

// Acknowledgements share the uplink, so such a member also receives slowly while it relays.
TEST(RouteController, NamesTheUplinkOfAMemberThatReceivesWellOnceItStopsSending) {
  constexpr Rank kSlow = 2;
  constexpr std::uint64_t kUsual = 8 << 20;
  std::vector<RouteController::Member> members(5);
  for (Rank rank = 0; rank < 5; ++rank) members[rank] = {rank, rank, rank != 0, rank == 0};
  RouteController controller(members, 1ULL << 40, 1 << 16);
  Plan plan;
  for (int tick = 0; tick < 100; ++tick) {
    for (auto& [rank, routes] : controller.take_changes()) plan[rank] = routes;
    const bool relays = std::ranges::any_of(plan, [&](const auto& entry) {
      return !entry.second.empty() && entry.second[0].upstream == kSlow;
    });
    std::vector<Heartbeat> heartbeats(5, {.span = kHeartbeatPeriod});
    for (const auto& [rank, routes] : plan) {
      if (routes.empty()) continue;
      const bool slow = routes[0].upstream == kSlow || (rank == kSlow && relays);
      heartbeats[rank].in.push_back(
          {.peer = routes[0].upstream, .bytes = slow ? kUsual / 8 : kUsual});
      heartbeats[routes[0].upstream].out.push_back({.peer = rank, .strained = slow});
    }
    for (Rank rank = 0; rank < 5; ++rank) controller.on_heartbeat(rank, heartbeats[rank]);
    controller.tick();
  }
  for (Rank rank = 0; rank < 5; ++rank)
    EXPECT_EQ(controller.slowness(rank), rank == kSlow ? Slowness::uplink : Slowness::none);
}

// Rates far below the usual one can differ by half just from where the batches fall.
TEST(StragglerDetector, AnUplinkIsClearedOnlyByTheUsualRate) {
  StragglerDetector detector;
  const auto send_at = [&](Rank to, double rate) {
    detector.examine({{.reading = {.edge = {2, to}, .rate = rate, .pressed = true}}}, 100);
    return detector.suspects_uplink(2);
  };
  EXPECT_TRUE(send_at(3, 10));
  EXPECT_TRUE(send_at(1, 25));
  EXPECT_FALSE(send_at(1, 95));
  // A backlog may lie in the socket alone.
  detector.examine({{.reading = {.edge = {2, 3}, .rate = 10, .send_rate = 30}}}, 100);
  EXPECT_TRUE(detector.suspects_uplink(2));
}

TEST(StatusReport, GroupsTheAlikeAndNamesTheOdd) {
  GroupStatus status{.formed = true, .roster = Roster(8, {.host = "n\n", .pid = 7}), .dead = {6}};
  for (Rank rank = 0; rank < 6; ++rank) {
    status.answers[rank] = {
        .rank = rank, .phase = "transferring", .operations = {2}, .bytes_done = 900, .bytes = 1000};
  }
  status.answers[2].bytes_done = 100;
  status.answers[2].waits_for = "its disk";
  status.answers[4].operations = {1, 1};
  status.answers[5].links = {{.peer = 4, .round_trip_us = 500, .clock_ahead_us = -3'000'000}};

  const std::string text = status_text(status, false);
  EXPECT_THAT(text, HasSubstr("ranks 0-1,3-5: transferring, at least 900 B of 1000 B"));
  EXPECT_THAT(text, HasSubstr("rank 2 (n\\x0a, pid 7): transferring, 100 B of 1000 B"));
  EXPECT_THAT(text, HasSubstr("INCOMPLETE  rank 7"));
  EXPECT_THAT(text, HasSubstr("DEAD  rank 6"));
  EXPECT_THAT(text, HasSubstr("began 1 broadcast, 1 all-gather, where most began 2 broadcast"));
  EXPECT_THAT(text, HasSubstr("3.0 s ahead of rank 4"));
}

}  // namespace
}  // namespace weightcast
