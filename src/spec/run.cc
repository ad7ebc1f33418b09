
#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "core/parallelism.h"
#include "engine/blocking_client.h"
#include "files/file.h"
#include "launch/launchers.h"
#include "spec/finishing.h"
#include "spec/result.h"
#include "weightcast/group.h"
#include "weightcast/spec.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

class SpecRun {
 public:
  SpecRun(Spec spec, const SpecOptions& options)
      : spec_(std::move(spec)),
        options_(options),
        group_(options.group),
        limits_(
            BlockingClient::Limits::of(options.transfer.cancellation, options.transfer.timeout)),
        wait_{spec_.timeout, watchdog_, [this] { limits_.check(); }} {
    group_.hosts.clear();
    group_.local = group_.min_members = 0;
    group_.alone = true;
  }

  SpecResult run() && {
    bool succeeded = false;
    try {
      check_paths();
      const AgentAccess agents(group_, transfer_options());
      assignment_ = assign(spec_, agents, wait_, [this](const std::string& text) { warn(text); });
      assignment_.config->transports = agents.transports;
      if (temp_is_final_ && assignment_.has_gaps)
        fail_spec("targetFinalPath", "is targetTempPath, and the ranges leave gaps");
      chunks_ = cut_for_report(spec_, assignment_, {});
      succeeded = pull();
      if (succeeded) finish();
    } catch (const Failure& failure) {
      const ErrorCode code = failure.error().code;
      if (code == ErrorCode::usage || code == ErrorCode::limit) throw;
      succeeded = false;
      report_.error = on_host(failure.error(), local_host_name());
      if (spec_.ring && !joined_) tell_the_peers(failure.error());
    }
    return {report_,
            result_json(spec_, assignment_, chunks_, succeeded, started_ns_, report_.self())};
  }

 private:
  void warn(const std::string& text) const {
    if (group_.on_log) group_.on_log(LogLevel::warning, printable(text));
  }

  void check_paths() {
    const std::string temp = canonical_path(spec_.temp_path, ErrorCode::destination);
    const std::string final_path =
        spec_.final_path.empty() ? "" : canonical_path(spec_.final_path, ErrorCode::destination);
    temp_is_final_ = temp == final_path;
    if (!temp_is_final_ && !final_path.empty() && path_below(temp, final_path))
      fail_spec("targetFinalPath", "is inside targetTempPath");
    for (const Spec::Segment& segment : spec_.segments) {
      if (segment.server) continue;
      const std::string source = canonical_path(segment.path, ErrorCode::source);
      if (path_below(temp, source)) fail_spec("targetTempPath", "holds the source");
      if (!final_path.empty() && options_.rename && path_below(source, final_path))
        fail_spec("targetFinalPath", "is the source, or inside it");
    }
  }

  [[nodiscard]] Membership membership() const {
    if (!spec_.ring) return resolve_membership(group_, environment_variable);
    return membership_in({.name = "the spec's ring",
                          .rank = spec_.ring->rank,
                          .size = spec_.ring->size,
                          .coordinator = spec_.ring->first_host,
                          .job = spec_.ring->session},
                         group_);
  }

  [[nodiscard]] TransferOptions transfer_options() const {
    const TransferOptions& given = options_.transfer;
    TransferOptions options = only_speed_options(given);
    if (is_switched_on(environment_variable("WD_FORCE_TCP_FALLBACK")))
      options.transport = Transport::tcp;
    options.on_progress = given.on_progress;
    options.cancellation = given.cancellation;
    return options;
  }

  // Whether this member is complete.
  bool pull() {
    PullConfig& config = *assignment_.config;
    const Manifest& manifest = config.catalog->manifest;
    if (manifest.files() == 0)
      fail(ErrorCode::source, "the spec leaves nothing to transfer",
           "check its files and byteRanges");
    ChunkOrigins provenance;
    if (spec_.mode == Spec::Mode::striped) {
      config.on_fetched = [&](std::uint32_t source, const Extent& extent) {
        provenance[{manifest[extent.entry].path, extent.offset}] = assignment_.source_ids[source];
      };
    }
    Transfer transfer{
        .operation = Operation::pull,
        .source = config.origins.empty() ? "the peers" : config.origins.front()->name(),
        .destination = spec_.temp_path,
        .options = transfer_options()};
    transfer.options.trace = options_.transfer.trace;
    transfer.options.delete_extra = !spec_.preserve && !temp_is_final_;
    if (!spec_.final_path.empty() && !temp_is_final_) transfer.options.reuse = {spec_.final_path};
    {
      BlockingClient member(membership(), group_);
      joined_ = true;
      member.form(limits_);
      report_ = member.run(transfer, limits_, assignment_.config);
    }
    if (config.on_fetched) chunks_ = cut_for_report(spec_, assignment_, provenance);
    return report_.self() != nullptr && report_.self()->state == NodeState::complete;
  }

  // They would otherwise wait for us until their join timeout.
  void tell_the_peers(const Error& error) const {
    constexpr Seconds kTimeToTellPeers{10};
    GroupOptions hurried = group_;
    hurried.join_timeout = std::min(group_.join_timeout, kTimeToTellPeers);
    try {
      BlockingClient member(membership(), hurried);
      member.form(limits_);
      member.run(
          {.operation = Operation::pull, .source = "the peers", .destination = spec_.temp_path},
          limits_, std::make_shared<PullConfig>(PullConfig{.failure = error}));
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): they will say that we never joined
    }
  }

  void finish() {
    const bool sync = options_.transfer.sync;
    place_parked_ranges(spec_, assignment_, sync, wait_);
    if (spec_.crc)
      take_crcs(spec_, chunks_, disk_workers(usable_cores(), options_.transfer), wait_);
    if (!options_.rename || spec_.final_path.empty() || temp_is_final_) return;
    if (assignment_.has_gaps) {
      warn("the ranges leave gaps, so the files stay in targetTempPath");
      return;
    }
    remove_stale_parking(spec_, watchdog_);
    if (rename_to_final(spec_, sync)) return;
    TransferOptions merging = transfer_options();
    merging.on_progress = nullptr;
    const Report merged = run_transfer(
        group_, {.source = spec_.temp_path, .destination = spec_.final_path, .options = merging});
    if (!merged.ok()) throw Failure(merged.error.value_or(Error{}));
    remove_temp(spec_, watchdog_);
  }

  Spec spec_;
  const SpecOptions& options_;
  GroupOptions group_;
  BlockingClient::Limits limits_;
  IoWatchdog watchdog_;
  WaitLimits wait_;
  std::int64_t started_ns_ = wall_time_ns();
  bool temp_is_final_ = false;
  bool joined_ = false;
  Assignment assignment_;
  std::vector<ReportedChunk> chunks_;
  Report report_;
};

}  // namespace

SpecResult run_spec(std::string_view spec, const SpecOptions& options) {
  return SpecRun(Spec::parse(spec), options).run();
}

SpecResult run_spec_file(const std::string& path, const SpecOptions& options) {
  const std::string text = read_small_file(path == "-" ? "/dev/stdin" : path, limits::kSpecBytes,
                                           ErrorCode::usage, "the spec");
  try {
    return run_spec(text, options);
  } catch (const Failure& failure) {
    Error error = failure.error();
    if (error.path.empty()) error.path = path;
    throw Failure(error);
  }
}

}  // namespace weightcast
