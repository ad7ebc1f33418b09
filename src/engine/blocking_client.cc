#include "engine/blocking_client.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "engine/member_host.h"
#include "engine/timeline.h"
#include "launch/orders.h"
#include "pull/pull_config.h"

namespace weightcast {
namespace {

constexpr Seconds kPollPeriod{0.02};

// A started member has another working directory, and is not given the secrets in a URL.
Transfer as_told_to_others(Transfer transfer) {
  const auto make_absolute = [](std::string& path) {
    if (!path.empty()) path = std::filesystem::absolute(path).string();
  };
  if (transfer.operation == Operation::pull) {
    transfer.source = anchored(without_secrets(transfer.source));
    for (std::string& replica : transfer.replicas) replica = anchored(without_secrets(replica));
  } else {
    make_absolute(transfer.source);
  }
  make_absolute(transfer.destination);
  make_absolute(transfer.options.link);
  std::ranges::for_each(transfer.options.reuse, make_absolute);
  return transfer;
}

Error time_limit_error(Seconds timeout) {
  return make_error(ErrorCode::timeout,
                    fmt::format("the time limit of {:g} s ran out", timeout.count()),
                    "raise --timeout, or run again to finish");
}

// Under --local every path of a member's own gets its rank as a subfolder.
Transfer placed_for(const Membership& membership, Transfer transfer) {
  if (!membership.local) return transfer;
  const auto place = [&](std::string& path) {
    if (!path.empty()) path = join_path(path, std::to_string(membership.rank));
  };
  place(transfer.destination);
  place(transfer.options.link);
  std::ranges::for_each(transfer.options.reuse, place);
  return transfer;
}

}  // namespace

BlockingClient::Limits BlockingClient::Limits::of(const Cancellation& cancellation,
                                                  std::optional<Seconds> timeout) {
  return {.request = [cancellation] { return cancellation.request(); }, .timeout = timeout};
}

void BlockingClient::Limits::check() const {
  if (request() != Cancellation::Request::none)
    fail(ErrorCode::cancelled, "interrupted", "run again to finish");
  if (timeout && Clock::now() - since > *timeout) throw Failure(time_limit_error(*timeout));
}

BlockingClient::BlockingClient(Membership membership, GroupOptions options)
    : membership_(std::move(membership)),
      options_(std::move(options)),
      loop_([this](const Error& error) {
        host_ ? host_->member().leave(error) : inbox_.put(error);
      }) {
  if (membership_.rank == 0) allow_open_files(open_files_to_coordinate(membership_));
}

BlockingClient::~BlockingClient() {  // NOLINT(bugprone-exception-escape): only when out of memory
  loop_.post([this] {
    if (host_ && host_->member().phase() == GroupMember::Phase::idle) {
      host_->member().leave(make_error(
          ErrorCode::member_lost, fmt::format("rank {} has closed its group", membership_.rank),
          "make the same calls on every member before closing it"));
    }
    host_.reset();
  });
}

void BlockingClient::tell(std::function<void(GroupMember&)> task) {
  loop_.post([this, task = std::move(task)] { task(host_->member()); });
}

void BlockingClient::form(const Limits& limits) {
  GroupOptions without_callbacks = options_;
  without_callbacks.on_log = nullptr;
  without_callbacks.on_wait = nullptr;
  without_callbacks.send_invitation = nullptr;
  without_callbacks.receive_invitation = nullptr;
  loop_.post([this, options = std::move(without_callbacks)] {
    host_ = std::make_unique<MemberHost>(loop_, inbox_, membership_, options);
    host_->start();
  });
  while (true) {
    const Inbox::Event event = wait(limits, {});
    if (const auto* error = std::get_if<Error>(&event)) throw Failure(*error);
    const auto* listening = std::get_if<Inbox::Listening>(&event);
    if (listening == nullptr) return;
    if (!membership_.launched.empty()) {
      launched_.emplace(membership_, options_, listening->contact,
                        [this](LogLevel level, std::string_view text) {
                          if (options_.on_log) call_user([&] { options_.on_log(level, text); });
                        });
    }
    if (membership_.rank == 0 && membership_.size > 1 && options_.send_invitation)
      options_.send_invitation(
          write_invitation(invitation_from(membership_, {}, listening->contact)));
  }
}

Report BlockingClient::run(const Transfer& transfer, const Limits& limits,
                           std::shared_ptr<const PullConfig> config) {
  check_transfer(transfer, membership_);
  if (transfer.operation == Operation::pull && !config)
    config = PullConfig::of(placed_for(membership_, transfer), options_, membership_);
  if (launched_) instruct_launched({.transfer = as_told_to_others(transfer)});
  return take_part(placed_for(membership_, transfer), limits, std::move(config));
}

void BlockingClient::instruct_launched(const Order& order) {
  if (launched_) launched_->order(order);
}

Report BlockingClient::take_part(const Transfer& transfer, const Limits& limits,
                                 std::shared_ptr<const PullConfig> config,
                                 const OpenStore& open_store) {
  Transfer ours = transfer;
  ours.options.on_progress = nullptr;
  const bool traces = membership_.rank == 0 && !ours.options.trace.empty();
  const auto timeline = traces ? std::make_shared<Timeline>() : nullptr;
  stop_asked_ = false;
  loop_.post([this, ours = std::move(ours), config = std::move(config), open_store, timeline] {
    host_->begin(ours, config, open_store, timeline);
  });
  Report report = std::get<Report>(wait(limits, transfer.options.on_progress));
  try {
    if (timeline) timeline->write(transfer.options.trace, report);
  } catch (const Failure& failure) {
    if (options_.on_log) options_.on_log(LogLevel::warning, failure.what());
  }
  return report;
}

std::vector<std::string> BlockingClient::barrier(std::string entry, const Limits& limits) {
  stop_asked_ = false;
  tell([entry = std::move(entry)](GroupMember& member) { member.enter_barrier(entry); });
  Inbox::Event event = wait(limits, {});
  if (const auto* error = std::get_if<Error>(&event)) throw Failure(*error);
  return std::get<Released>(std::move(event)).entries;
}

void BlockingClient::leave(const Error& why) {
  tell([why](GroupMember& member) { member.leave(why); });
}

void BlockingClient::call_user(const std::function<void()>& callback) {
  try {
    if (callback && !callback_error_) callback();
  } catch (...) {
    callback_error_ = std::current_exception();
  }
}

Inbox::Event BlockingClient::wait(const Limits& limits,
                                  const std::function<void(const Progress&)>& on_progress) {
  while (true) {
    call_user(options_.on_wait);
    pass_on_requests(limits);
    std::optional<Inbox::Event> event = inbox_.take(kPollPeriod);
    if (!event) {
      if (!launched_) continue;
      for (auto& ended : launched_->poll()) {
        tell([ended](GroupMember& member) {
          if (Coordinator* const own = member.coordinator())
            own->membership().give_up_on(ended.first, ended.second);
        });
      }
      continue;
    }
    const auto* log = std::get_if<Inbox::Log>(&*event);
    const auto* progress = std::get_if<Progress>(&*event);
    if (log == nullptr && progress == nullptr) {
      if (callback_error_) std::rethrow_exception(std::exchange(callback_error_, nullptr));
      return std::move(*event);
    }
    call_user([&] {
      if (log != nullptr && options_.on_log) options_.on_log(log->level, log->text);
      if (progress != nullptr && on_progress) on_progress(*progress);
    });
  }
}

void BlockingClient::pass_on_requests(const Limits& limits) {
  if (stop_asked_) return;
  const Cancellation::Request request = limits.request();
  const char* const resume = "run again to finish";
  if (request == Cancellation::Request::leave) {
    const Error error = make_error(
        ErrorCode::member_lost, fmt::format("rank {} was told to leave", membership_.rank), resume);
    tell([error](GroupMember& member) { member.leave(error); });
  } else if (request == Cancellation::Request::cancel || callback_error_) {
    const Error error = make_error(ErrorCode::cancelled,
                                   fmt::format("interrupted on rank {}", membership_.rank), resume);
    tell([error](GroupMember& member) { member.cancel(error); });
  } else if (limits.timeout && Clock::now() - limits.since > *limits.timeout) {
    const Error error = time_limit_error(*limits.timeout);
    tell([error](GroupMember& member) { member.cancel(error); });
  } else {
    return;
  }
  stop_asked_ = true;
}

}  // namespace weightcast
