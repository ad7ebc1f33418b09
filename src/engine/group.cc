#include "weightcast/group.h"

#include <unistd.h>

#include "base/fail.h"
#include "base/system.h"
#include "base/threads.h"
#include "engine/blocking_client.h"
#include "engine/pubsub/tensor_broadcast.h"
#include "files/file_source.h"
#include "launch/launchers.h"
#include "origin/web/hub_cache.h"
#include "pull/pull_config.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// How long a root that has no source stays to tell the others so.
constexpr Seconds kTimeToBringBadNews{5};

// A mistyped source should not have to wait ten minutes for the group to form.
std::optional<Error> missing_source(const Transfer& transfer, const Membership& membership) {
  if (transfer.operation != Operation::broadcast ||
      std::cmp_not_equal(transfer.options.root, membership.rank)) {
    return std::nullopt;
  }
  // On a thread that can be left behind, because the mount may be dead. The transfer says so then.
  auto answer =
      start_detached([path = transfer.source, host = membership.host]() -> std::optional<Error> {
        try {
          FileSource::open(path);
          return std::nullopt;
        } catch (const std::exception&) {
          return on_host(current_error(), host);
        }
      });
  if (answer.wait_for(std::chrono::seconds(1)) != std::future_status::ready) return std::nullopt;
  return answer.get();
}

Report form_and_run(const GroupOptions& options, const Transfer& transfer,
                    const BlockingClient::Limits& limits) {
  const bool pulls = transfer.operation == Operation::pull;
  Membership membership;
  try {
    membership = resolve_membership(options, environment_variable, pulls);
  } catch (const Failure& failure) {
    if (failure.error().code != ErrorCode::auth) throw;
    const int rank =
        options.rank
            ? *options.rank
            : static_cast<int>(
                  detect_launcher(environment_variable).value_or(Launch{}).rank.value_or(0));
    return {.rank = rank, .error = on_host(failure.error(), local_host_name())};
  }
  check_transfer(transfer, membership);
  // Only so that a wrong source is refused before the group has formed.
  if (pulls) PullConfig::of(transfer, options, membership);
  Report unformed{.rank = static_cast<int>(membership.rank),
                  .dry_run = transfer.options.dry_run,
                  .error = missing_source(transfer, membership)};
  if (unformed.error && !membership.launched.empty()) return unformed;

  GroupOptions adjusted = options;
  // A launcher's ranks are sure to come, however far apart, and each should learn the cause.
  if (unformed.error && membership.credentials.job == 0 && membership.restartable)
    adjusted.join_timeout = std::min(options.join_timeout, kTimeToBringBadNews);
  BlockingClient member(membership, adjusted);
  try {
    member.form(limits);
  } catch (const Failure& failure) {
    if (failure.error().code == ErrorCode::usage) throw;
    if (!unformed.error) unformed.error = failure.error();
    return unformed;
  }
  return member.run(transfer, limits);
}

// A cache that is mounted read-only, or is another user's, will do if it holds everything.
std::optional<Report> verify_unwritable_cache(const GroupOptions& options, Transfer transfer,
                                              const BlockingClient::Limits& limits,
                                              const Report& failed) {
  if (!transfer.options.hf_cache || transfer.options.dry_run || failed.nodes.size() != 1 ||
      !failed.error || failed.error->code != ErrorCode::destination ||
      ::access(failed.error->path.c_str(), W_OK) == 0) {
    return std::nullopt;
  }
  transfer.options.dry_run = true;
  Report report = form_and_run(options, transfer, limits);
  if (!report.ok()) return std::nullopt;
  NodeReport& self = report.nodes.front();
  for (const Change& change : std::exchange(self.changes, {})) {
    if (change.path.starts_with(kHubRecords)) --self.files_written;
  }
  report.dry_run = false;
  self.bytes_received = self.wire_bytes_received = self.bytes_changed = 0;
  return self.files_written == 0 ? std::optional(report) : std::nullopt;
}

// A wrong token or version is a mistake to be told of, and no reason to go alone.
bool found_no_group(const Report& report) {
  if (!report.error) return false;
  const ErrorCode code = report.error->code;
  if (report.nodes.empty())
    return code == ErrorCode::timeout || code == ErrorCode::network ||
           code == ErrorCode::member_lost;
  return report.rank != 0 && code == ErrorCode::member_lost && report.self() != nullptr &&
         report.self()->state != NodeState::complete;
}

// The loss of rank 0 is no failure for a member that may go alone. If the others have given it its
// copy, it reports as if it had.
std::optional<Report> as_if_alone(Report report) {
  const NodeReport* const self = report.self();
  if (report.error || self == nullptr || self->state != NodeState::complete ||
      report.nodes.front().error.value_or(Error{}).code != ErrorCode::member_lost)
    return std::nullopt;
  NodeReport own = *self;
  own.rank = report.rank = report.coordinator = report.reporter = 0;
  own.shares_with.reset();
  own.unreachable.clear();
  report.nodes = {std::move(own)};
  return report;
}

}  // namespace

class Group::Impl : public BlockingClient {
  using BlockingClient::BlockingClient;
};

Group Group::form(const GroupOptions& options, const Cancellation& cancellation) {
  Membership membership = resolve_membership(options, environment_variable);
  membership.stays = true;
  auto impl = std::make_unique<Impl>(std::move(membership), options);
  impl->form(BlockingClient::Limits::of(cancellation, std::nullopt));
  return Group(std::move(impl));
}

Group::Group(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Group::Group(Group&& other) noexcept = default;
Group& Group::operator=(Group&& other) noexcept = default;
Group::~Group() = default;

int Group::rank() const { return static_cast<int>(impl_->membership().rank); }

int Group::size() const { return static_cast<int>(impl_->membership().size); }

bool Group::is_intact() const { return impl_->in_group() && !impl_->has_lost_a_member(); }

Report Group::run(const Transfer& transfer) {
  return impl_->run(transfer, BlockingClient::Limits::of(transfer.options.cancellation,
                                                         transfer.options.timeout));
}

Report Group::broadcast(std::string source, std::string destination, TransferOptions options) {
  return run({Operation::broadcast, std::move(source), std::move(destination), std::move(options)});
}

Report Group::all_gather(std::string source, std::string destination, TransferOptions options) {
  return run(
      {Operation::all_gather, std::move(source), std::move(destination), std::move(options)});
}

Report Group::gather(std::string source, std::string destination, TransferOptions options) {
  return run({Operation::gather, std::move(source), std::move(destination), std::move(options)});
}

Report Group::pull(std::vector<std::string> sources, std::string destination,
                   TransferOptions options) {
  sources.resize(std::max<std::size_t>(sources.size(), 1));
  return run({Operation::pull,
              sources.front(),
              std::move(destination),
              std::move(options),
              {sources.begin() + 1, sources.end()}});
}

TensorBroadcast Group::broadcast_tensors(const TensorSource& source,
                                         const TransferOptions& options) {
  return run_tensor_broadcast(*impl_, source, options);
}

Report run_transfer(const GroupOptions& options, const Transfer& transfer) {
  if (options.or_alone && (!options.hosts.empty() || options.local != 0)) {
    fail(ErrorCode::usage, "--or-alone is for a member that something else starts",
         "leave it out, or leave out --hosts and --local");
  }
  const auto limits =
      BlockingClient::Limits::of(transfer.options.cancellation, transfer.options.timeout);
  Report report = form_and_run(options, transfer, limits);
  if (auto verified = verify_unwritable_cache(options, transfer, limits, report))
    return std::move(*verified);
  if (!options.or_alone || transfer.operation != Operation::pull) return report;
  if (auto own = as_if_alone(report)) return std::move(*own);
  if (!found_no_group(report) || limits.request() != Cancellation::Request::none ||
      (limits.timeout && Clock::now() - limits.since >= *limits.timeout)) {
    return report;
  }
  if (options.on_log)
    options.on_log(LogLevel::warning,
                   "pulling alone: " + printable(report.error.value_or(Error{}).cause));
  GroupOptions alone = options;
  alone.alone = true;
  alone.min_members = 0;
  return form_and_run(alone, transfer, limits);
}

}  // namespace weightcast
