#include "core/file_identity.h"
#include "plan/needs.h"
#include "plan/planner.h"
#include "plan/shared_destinations.h"
#include "plan/supply.h"
#include "support.h"

namespace weightcast {
namespace {

// A letter for each rank: W writes, O owns, B does both, and a dot neither. `machines` likewise.
Plan plan_for(std::string_view roles, std::string_view machines = "abcdefgh") {
  std::vector<PlanMember> members;
  members.reserve(roles.size());
  for (Rank rank = 0; rank < roles.size(); ++rank) {
    members.push_back(
        {.rank = rank,
         .machine = static_cast<std::uint64_t>(machines[rank]),
         .role = roles[rank] == 'W' || roles[rank] == 'B' ? RelayRole::relay : RelayRole::none,
         .owns = roles[rank] == 'O' || roles[rank] == 'B'});
  }
  members = arrange(members);
  for (std::size_t position = 0; position < members.size(); ++position)
    members[position].position = position;
  return make_plan(choose_shape(members), members);
}

Route rest_from(Rank upstream) { return {.upstream = upstream}; }
Route lane_from(Rank owner) {
  return {.upstream = owner, .lanes = {lane_of(owner, 0), lane_of(owner, 1)}};
}

TEST(Planner, ABroadcastIsAChainFromItsRoot) {
  EXPECT_EQ(plan_for("WOW.W"),
            (Plan{{0, {rest_from(4)}}, {2, {rest_from(1)}}, {4, {rest_from(2)}}}));
}

TEST(Planner, AnAllGatherIsARing) {
  EXPECT_EQ(plan_for("BBB"), (Plan{{0, {rest_from(2)}}, {1, {rest_from(0)}}, {2, {rest_from(1)}}}));
}

TEST(Planner, AGatherIsAStar) {
  EXPECT_EQ(plan_for("OBO"), (Plan{{1, {lane_from(2), lane_from(0)}}}));
}

TEST(Planner, MembersOfOneMachineAreNeighbours) {
  EXPECT_EQ(plan_for("BWWW", "abab"),
            (Plan{{1, {rest_from(2)}}, {2, {rest_from(0)}}, {3, {rest_from(1)}}}));
}

TEST(Stores, TheWriterIsWhoeverHasLeastToFetch) {
  EXPECT_THAT(elect_writers({{0, 0}, {1, 1}, {2, 0, true, false}, {3, 0, true, true}, {4, 1}}),
              ElementsAre(DestinationGroup{3, {0, 2}}, DestinationGroup{1, {4}}));
}

TEST(FileIdentity, ClonedDisksAreNotOneDirectory) {
  const FileIdentity here{.kernel = 1, .device = 8, .inode = 77, .ctime_ns = 5};
  EXPECT_FALSE(same_file(here, {.kernel = 2, .device = 8, .inode = 77, .ctime_ns = 5}));
  EXPECT_TRUE(
      same_file(here, {.kernel = 2, .device = 9, .inode = 77, .ctime_ns = 5, .networked = true}));
  EXPECT_FALSE(
      same_file(here, {.kernel = 2, .device = 9, .inode = 77, .ctime_ns = 6, .networked = true}));
}

TEST(Supply, GivesEachWantedChunkOnceInTheOrderOfArrival) {
  Holdings holdings(6);
  Demand demand(6);
  holdings.add({4, 5, 0});
  EXPECT_THAT(demand.ask({0, 1, 2, 4}, holdings), ElementsAre(4, 0));
  EXPECT_THAT(demand.offer(holdings.add({3, 2, 0})), ElementsAre(2));
  EXPECT_THAT(demand.offer({2}), IsEmpty());
}

TEST(Needs, FollowTheRoutes) {
  const Layout layout(manifest_of({file("a", 8192, 0), file("b", 4096, 1)}), {4096, 4096});
  Needs needs(layout);
  needs.set_routes({rest_from(5), lane_from(1)});
  using ByUpstream = std::map<Rank, ChunkList>;
  EXPECT_EQ(needs.add(Part::bytes, {0, 1, 2, 2}), (ByUpstream{{1, {2}}, {5, {0, 1}}}));

  needs.remove(Part::bytes, {0});
  needs.set_routes({rest_from(6)});
  EXPECT_FALSE(needs.any_from(5));
  EXPECT_THAT(needs.all_from(6, Part::bytes), ElementsAre(1, 2));
  EXPECT_THAT(needs.all_from(6, Part::digest), IsEmpty());
}

TEST(Runs, CannotNameMoreThanExists) {
  EXPECT_THAT(from_runs(to_runs({7, 8, 2}), 9), ElementsAre(7, 8, 2));
  EXPECT_THROW(from_runs({{8, 2}}, 9), Failure);
  EXPECT_THROW(from_runs({{UINT32_MAX, 2}}, 9), Failure);
  EXPECT_THROW(from_runs({{0, 9}, {0, 9}}, 9), Failure);
}

}  // namespace
}  // namespace weightcast
