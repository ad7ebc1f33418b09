#include <map>

#include "launch/host_list.h"
#include "launch/membership.h"
#include "launch/orders.h"
#include "launch/shell_words.h"
#include "support.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

TEST(HostList, ExpandsRangesAndDropsDuplicates) {
  EXPECT_THAT(parse_host_list("a, me@b,gpu[08-10,3],A,r[1-2]n[1-2].x"),
              ElementsAre("a", "me@b", "gpu08", "gpu09", "gpu10", "gpu3", "r1n1.x", "r1n2.x",
                          "r2n1.x", "r2n2.x"));
}

TEST(HostList, RefusesWhatIsNotAHost) {
  for (const char* text : {"", ",", "-oProxyCommand=x", "me@-o", "a;b", "$(id)", "n[1-", "n[2-1]",
                           "n[]", "n]", "me@", "a:0", "a:b", "[::1]:x"}) {
    EXPECT_EQ(error_of([&] { parse_host_list(text); }).code, ErrorCode::usage) << text;
  }
  for (const char* text : {"n[0-18446744073709551615]", "n[1-999][1-999]"}) {
    EXPECT_THAT(error_of([&] { parse_host_list(text); }).cause, HasSubstr("16384 members")) << text;
  }
}

TEST(HostFile, ReadsTheSameHoweverItWasSaved) {
  using namespace std::string_literals;
  for (const std::string& text :
       {"a\nb\n"s,
        "\xef\xbb\xbf"
        "a\r\nb"s,
        "a\rb\r"s, "# nodes\n\n a # first\n\tb\na\n"s, "a slots=8 max_slots=8\nb slots = 8\n"s,
        "a:8\nb:8\n"s, "a 8\nb 8\n"s, "a,b\n"s, "a\xc2\xa0slots=1\nb\n"s,
        "\xff\xfe"
        "a\0\r\0\n\0b\0"s,
        "\xfe\xff\0a\0\n\0b"s}) {
    EXPECT_THAT(parse_host_file(text, "hosts"), ElementsAre("a", "b")) << printable(text);
  }
}

TEST(HostFile, ErrorsNameTheLine) {
  EXPECT_THAT(error_of([] { parse_host_file("a\nb;c\n", "hosts"); }).message(),
              HasSubstr("hosts: line 2: 'b;c'"));
}

TEST(ShellWords, SplitAsAShellDoes) {
  EXPECT_THAT(split_words(R"(ssh  -o 'A B' "c\"d" e\ f '' $X)"),
              ElementsAre("ssh", "-o", "A B", "c\"d", "e f", "", "$X"));
  EXPECT_THROW(split_words("ssh 'open"), Failure);
  EXPECT_THAT(split_words(quote_word(R"(it's $(a) \ !)")), ElementsAre(R"(it's $(a) \ !)"));
}

using Variables = std::map<std::string, std::string>;

Membership resolve(const Variables& variables, GroupOptions options = {}) {
  options.token = "secret";
  return resolve_membership(options, [&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

auto place(const Membership& m) { return std::tuple(m.rank, m.size, m.coordinator); }

Variables slurm_step() {
  return {{"SLURM_JOB_ID", "7"},
          {"SLURM_STEP_ID", "0"},
          {"SLURM_PROCID", "3"},
          {"SLURM_STEP_NUM_TASKS", "4"},
          {"SLURM_STEP_NODELIST", "g[09-12]"}};
}

TEST(Launchers, TorchrunComesBeforeTheSlurmStepAroundIt) {
  Variables variables = slurm_step();
  EXPECT_EQ(place(resolve(variables)), std::tuple(3U, 4U, "g09"));
  variables.insert(
      {{"RANK", "9"}, {"WORLD_SIZE", "32"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}});
  EXPECT_EQ(place(resolve(variables)), std::tuple(9U, 32U, "head"));
  EXPECT_THAT(resolve(variables).coordinator_ports, testing::Each(testing::Ne(29500)));
}

TEST(Launchers, ABatchScriptOrAnAllocationsShellIsNoStep) {
  Variables variables = slurm_step();
  variables["SLURM_STEP_ID"] = "4294967290";
  EXPECT_THAT(error_of([&] { resolve(variables); }).cause, HasSubstr("no group"));
  variables.erase("SLURM_STEP_ID");
  EXPECT_THAT(error_of([&] { resolve(variables); }).cause, HasSubstr("no group"));
}

TEST(Launchers, WhereTheUserHasPlacedEachTaskRankZeroIsTheFirstOfThose) {
  const Scratch scratch;
  scratch.write("order", "g11*2\ng09\ng12\n");
  Variables variables = slurm_step();
  variables.insert({{"SLURM_DISTRIBUTION", "arbitrary"}, {"SLURM_HOSTFILE", scratch / "order"}});
  EXPECT_EQ(place(resolve(variables)), std::tuple(3U, 4U, "g11"));
  variables["SLURM_HOSTFILE"] = scratch / "missing";
  EXPECT_THAT(error_of([&] { resolve(variables); }).message(), HasSubstr("--coordinator"));
}

TEST(Launchers, PmiUnderSrunIsStillSlurm) {
  Variables variables = slurm_step();
  variables.insert({{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}});
  EXPECT_EQ(place(resolve(variables)), std::tuple(3U, 4U, "g09"));
}

TEST(Launchers, OpenMpiComesBeforeSlurm) {
  Variables variables = slurm_step();
  variables.insert(
      {{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"MASTER_ADDR", "m"}});
  EXPECT_EQ(place(resolve(variables)), std::tuple(1U, 2U, "m"));
}

TEST(Launchers, TwoJobsDoNotMeet) {
  Variables other = slurm_step();
  other["SLURM_STEP_ID"] = "1";
  EXPECT_NE(resolve(slurm_step()).coordinator_ports, resolve(other).coordinator_ports);
  EXPECT_NE(resolve(slurm_step()).credentials.job, resolve(other).credentials.job);
}

TEST(Launchers, FlagsFillInWhatIsLeftOutAndErrorsNameThem) {
  const Variables pod{{"JOB_COMPLETION_INDEX", "2"}};
  EXPECT_THAT(error_of([&] { resolve(pod); }).remedy, HasSubstr("--world-size"));
  EXPECT_THAT(error_of([&] { resolve(pod, {.world_size = 3}); }).remedy,
              HasSubstr("--coordinator"));
  const Membership given = resolve(pod, {.world_size = 3, .coordinator = "job-0.svc:99"});
  EXPECT_EQ(place(given), std::tuple(2U, 3U, "job-0.svc"));
  EXPECT_THAT(given.coordinator_ports, ElementsAre(99));

  Variables mpi{{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}};
  EXPECT_THAT(error_of([&] { resolve(mpi); }).message(),
              HasSubstr("Open MPI does not give the host"));
  mpi["OMPI_COMM_WORLD_LOCAL_SIZE"] = "2";
  EXPECT_EQ(place(resolve(mpi)), std::tuple(1U, 2U, "127.0.0.1"));
}

TEST(Launchers, FlagsAndAloneOverrideThem) {
  const Membership given = resolve(slurm_step(), {.rank = 0, .world_size = 2, .coordinator = "h"});
  EXPECT_THAT(given.coordinator_ports, ElementsAre(29700));
  EXPECT_EQ(resolve(slurm_step(), {.alone = true}).size, 1U);
  EXPECT_EQ(resolve(slurm_step(), {.local = 2}).launched.size(), 1U);
}

TEST(Orders, CarryAnyBytesAndNameAnotherVersion) {
  const Transfer transfer{
      Operation::gather, "a\nb \xff", "$(d)", {.exclude = {"*"}, .sync = false}};
  const std::string line = write_order({.transfer = transfer});
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  EXPECT_EQ(read_order(line).transfer.value_or(Transfer{}).source, transfer.source);
  EXPECT_FALSE(read_order(line).transfer.value_or(Transfer{}).options.sync);
  EXPECT_THAT(error_of([] { read_invitation("weightcast 99 00"); }).cause, HasSubstr("version 99"));
}

}  // namespace
}  // namespace weightcast
