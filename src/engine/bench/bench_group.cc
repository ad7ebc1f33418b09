#include "engine/bench/bench_group.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/strings.h"
#include "base/system.h"
#include "base/wait_limits.h"
#include "control/terms.h"
#include "core/limits.h"
#include "core/parallelism.h"
#include "transport/nccl/gpu.h"
#include "weightcast/text.h"
#include "wire/frame.h"
#include "wire/public_fields.h"

namespace weightcast {
namespace {

std::string bench_folder(const BenchOptions& options) {
  return options.folder.empty() ? environment_variable("TMPDIR").value_or("/tmp") : options.folder;
}

std::string terms_of(BenchOptions options) {
  options.folder.clear();
  if (!options.weights.empty()) options.weights = "rank 0's";
  options.transfer = {.root = options.transfer.root};
  return encode(options);
}

// NCCL has no call that tells.
std::string nccl_plugin() {
  if (const auto named = environment_variable("NCCL_NET")) return *named;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (name_of(line).starts_with("libnccl-net")) return std::string(name_of(line));
  }
  return {};
}

void check_bench(const BenchOptions& options, const Membership& membership) {
  const auto require = [](bool holds, const char* cause, const char* remedy) {
    if (!holds) fail(ErrorCode::usage, cause, remedy);
  };
  require(!options.operations.empty() && std::ranges::all_of(options.operations, suits_nccl),
          "a benchmark measures only broadcast and all_gather", "give one of those");
  require(options.min_bytes > 0, "--minbytes is 0", "give 1 or more");
  require(options.max_bytes >= (options.bottleneck ? 1 : options.min_bytes),
          "--maxbytes is below --minbytes", "raise it, or lower the other");
  require(options.step_factor >= 2, "--stepfactor is below 2", "give 2 or more");
  require(options.weights.empty() || !options.bottleneck,
          "--bottleneck measures the parts without compression, so --weights would change nothing",
          "leave out one of them");
  require(options.iterations >= 1, "--iters is 0", "give 1 or more");
  if (options.max_bytes > limits::kTotalBytes) {
    fail(ErrorCode::limit,
         fmt::format("--maxbytes is past the limit of {}", format_size(limits::kTotalBytes)),
         "lower it");
  }
  check_transfer({.source = ".", .destination = bench_folder(options), .options = options.transfer},
                 membership);
}

}  // namespace

BenchGroup::BenchGroup(BlockingClient& member, const BenchOptions& given,
                       const BlockingClient::Limits& limits)
    : options(given),
      scratch(bench_folder(given), limits, member.options().peer_timeout),
      result{.rank = static_cast<int>(member.membership().rank)},
      member_(member),
      limits_(limits) {
  const bool with_nccl = options.transfer.transport == Transport::nccl;
  participants_ = share(Participant{.member = {.host = member.membership().host,
                                               .pid = static_cast<std::uint32_t>(::getpid()),
                                               .nccl_version = with_nccl ? nccl_version() : ""},
                                    .stores = member.membership().stores,
                                    .disk = scratch.disk(),
                                    .free_bytes = scratch.free_bytes(),
                                    .folder = bench_folder(options),
                                    .terms = terms_of(options)});
  for (const Participant& participant : participants_) {
    result.members.push_back(participant.member);
    if (participant.terms == participants_.front().terms) continue;
    throw Failure(
        on_host(make_error(ErrorCode::mismatch, "its benchmark has other options than rank 0's",
                           "give every member the same ones"),
                participant.member.host));
  }
  const bool root_suffices = participants_.size() == 1 && participants_.front().stores;
  if (!root_suffices && std::ranges::count(participants_, true, &Participant::stores) ==
                            (participants_[root()].stores ? 1 : 0))
    fail(ErrorCode::usage, "no member but the root stores files, so there is nothing to measure",
         "add a host");
}

void BenchGroup::require_room(const std::function<std::uint64_t(Rank)>& bytes_of) const {
  std::map<std::uint64_t, std::uint64_t> needed;  // by disk
  for (Rank rank = 0; rank < participants_.size(); ++rank)
    needed[participants_[rank].disk] += bytes_of(rank);
  for (const Participant& participant : participants_) {
    if (needed[participant.disk] <= participant.free_bytes) continue;
    throw Failure({.code = ErrorCode::limit,
                   .host = participant.member.host,
                   .path = participant.folder,
                   .cause = fmt::format(
                       "the ranks that share this disk would need {}, and {} is free",
                       format_size(needed[participant.disk]), format_size(participant.free_bytes)),
                   .remedy = "lower --maxbytes, or give a folder on another disk"});
  }
}

Report BenchGroup::transfer(Operation operation, BenchMode mode) {
  TransferOptions chosen = only_speed_options(options.transfer);
  chosen.root = operation == Operation::broadcast ? options.transfer.root : 0;
  chosen.bench_mode = mode;
  const bool in_place = operation == Operation::broadcast && rank() == root();
  return run({.operation = operation,
              .source = scratch.path("source"),
              .destination = in_place ? "" : scratch.path("copy"),
              .options = chosen});
}

void BenchGroup::spread_weights() {
  if (rank() == 0) scratch.copy_in(options.weights, "sample/weights", weights_bytes());
  share(true);  // a transfer waits only so long for a member to start it
  run({.source = scratch.path("sample"), .options = only_speed_options(options.transfer)});
  scratch.fill_from("sample/weights");
}

Report BenchGroup::run(const Transfer& transfer) {
  Report report = member_.take_part(transfer, limits_);
  if (report.error) throw Failure(*report.error);
  if (report.nodes.size() != participants_.size()) fail_unexpected_message();
  for (const NodeReport& node : report.nodes) {
    if (node.error) throw Failure(*node.error);
    if (node.rank != &node - report.nodes.data()) fail_unexpected_message();
  }
  return report;
}

void BenchGroup::pause() const {
  IoWatchdog none;
  WaitLimits{{}, none, [&] { limits_.check(); }}.sleep_until(Clock::now() +
                                                             to_duration(options.pause));
}

void BenchGroup::update() {
  if (options.transfer.transport == Transport::nccl)
    result.members[rank()].nccl_plugin = nccl_plugin();
  if (options.on_update) options.on_update(result);
}

BenchResult bench_as(BlockingClient& member, const BenchOptions& options,
                     const BlockingClient::Limits& limits) {
  try {
    BenchGroup group(member, options, limits);
    options.bottleneck ? find_bottleneck(group) : sweep(group);
    // Rank 0 does not wait long for the members that it has started.
    group.share(true);
    return std::move(group.result);
  } catch (const Failure& failure) {
    const Error error = on_host(failure.error(), member.membership().host);
    member.leave(error);
    throw Failure(error);
  }
}

BenchResult run_bench(const GroupOptions& group, const BenchOptions& options) {
  const auto limits =
      BlockingClient::Limits::of(options.transfer.cancellation, options.transfer.timeout);
  const Membership membership = resolve_membership(group, environment_variable, options.bottleneck);
  check_bench(options, membership);
  BlockingClient member(membership, group);
  member.form(limits);
  BenchOptions for_others = options;
  if (!options.folder.empty()) for_others.folder = std::filesystem::absolute(options.folder);
  member.instruct_launched({.bench = for_others});
  return bench_as(member, options, limits);
}

}  // namespace weightcast
