#include "launch/launched_members.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/clock.h"
#include "base/fail.h"
#include "launch/host_list.h"
#include "launch/locality.h"
#include "launch/shell_words.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToLeave{3};
constexpr std::size_t kLongestReason = 300;
constexpr std::string_view kOwnError = "weightcast: error: ";

std::vector<std::string> remote_shell(const GroupOptions& options) {
  std::vector<std::string> words = split_words(options.rsh);
  if (!words.empty()) return words;
  const auto wait =
      std::clamp(std::min(options.peer_timeout, options.join_timeout).count(), 1.0, 600.0);
  return {"ssh", "-T", "-o", "BatchMode=yes", "-o", fmt::format("ConnectTimeout={:.0f}", wait)};
}

std::vector<std::string> followed_by(std::vector<std::string> words, std::string last) {
  words.push_back(std::move(last));
  return words;
}

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace

LaunchedMembers::LaunchedMembers(const Membership& leader, const GroupOptions& options,
                                 const Contact& contact, Log log)
    : log_(std::move(log)), time_to_leave_(kTimeToLeave), peer_timeout_(options.peer_timeout) {
  if (!leader.local) remote_ = std::make_unique<RemoteProgram>(options.program);
  Invitation invitation = invitation_from(leader, options, contact);
  invitation.settings = fabric_settings();
  // For agents. The other hosts may not have the file.
  if (!options.token_file.empty())
    invitation.options.token = load_token(options.token, options.token_file);
  for (const std::string& host : leader.launched) {
    Started& member = members_.emplace_back();
    ++invitation.membership.rank;
    member.host = invitation.membership.host = without_user(host);
    const auto listed = options.host_localities.find(member.host);
    invitation.membership.locality =
        listed == options.host_localities.end() ? "" : clean_locality(listed->second);
    member.invitation = write_invitation(invitation);
    if (!remote_) {
      member.child = std::make_unique<Child>(std::vector<std::string>{options.program, "member"});
      member.child->write(member.invitation);
      continue;
    }
    member.login = remote_shell(options);
    const Login login = login_of(host);
    if (login.port) member.login.insert(member.login.end(), {"-p", std::to_string(*login.port)});
    member.login.push_back(login.target);
    run_remotely(member, remote_->can_be_copied() ? Step::first_run : Step::last_run);
  }
}

LaunchedMembers::~LaunchedMembers() {  // NOLINT(bugprone-exception-escape): only when out of memory
  for (Started& member : members_) {
    if (member.step == Step::copying) member.child.reset();
    if (member.child) member.child->close_input();
  }
  const Clock::time_point deadline = Clock::now() + to_duration(time_to_leave_);
  for (Started& member : members_) {
    while (member.child && !member.child->poll() && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

void LaunchedMembers::order(const Order& order) {
  // --keep, and a benchmark that fails, leave each member with large files to remove.
  if (order.bench || (order.transfer && order.transfer->options.keep))
    time_to_leave_ = std::max(kTimeToLeave, peer_timeout_);
  has_ordered_ = true;
  const std::string line = write_order(order);
  for (Started& member : members_) {
    if (member.step != Step::copying) member.child->write(line);
  }
}

std::vector<std::pair<Rank, Error>> LaunchedMembers::poll() {
  std::vector<std::pair<Rank, Error>> ended;
  Rank rank = 0;
  for (Started& member : members_) {
    ++rank;
    if (member.step == Step::reported) continue;
    const auto ending = member.child->poll();
    try {
      if (!ending || take_next_step(member)) continue;
      ended.emplace_back(rank, why_ended(rank, member, *ending));
    } catch (const Failure& failure) {
      ended.emplace_back(rank, on_host(failure.error(), member.host));
    }
    member.step = Step::reported;
  }
  return ended;
}

void LaunchedMembers::run_remotely(Started& member, Step step) const {
  // Another release will do only when there is no more hope of a copy.
  const auto release =
      step == Step::first_run ? RemoteProgram::Release::ours : RemoteProgram::Release::any;
  member.step = step;
  member.child = std::make_unique<Child>(followed_by(member.login, remote_->run_command(release)));
  member.child->write(member.invitation);
}

bool LaunchedMembers::take_next_step(Started& member) const {
  // The group has then gone ahead without it, and it has missed an order.
  if (has_ordered_) return false;
  const std::string said = member.child->last_words();
  if (member.step == Step::first_run && mentions(said, RemoteProgram::kNotInstalled)) {
    log_(LogLevel::debug, fmt::format("copying the program to {}, which lacks this release",
                                      printable(member.host)));
    member.step = Step::copying;
    member.child = std::make_unique<Child>(followed_by(member.login, remote_->copy_command()), Fd(),
                                           remote_->open());
    return true;
  }
  if (member.step != Step::copying) return false;
  if (!mentions(said, RemoteProgram::kCopied)) {
    // A login's banner may come before the reason.
    member.why_not_copied = said.empty()
                                ? member.child->poll().value_or("")
                                : said.substr(said.size() - std::min(said.size(), kLongestReason));
    log_(LogLevel::warning,
         printable(fmt::format(
             "{}: a copy of the program failed there: {}; trying any other release that it has",
             member.host, member.why_not_copied)));
  }
  run_remotely(member, Step::last_run);
  return true;
}

Error LaunchedMembers::why_ended(Rank rank, const Started& member,
                                 const std::string& ending) const {
  const std::string said = member.child->last_words();
  Error error{.code = ErrorCode::member_lost, .host = member.host};
  if (const auto own = said.rfind(kOwnError); own != std::string::npos) {
    // Then it was started well enough, and its message has a remedy of its own.
    std::string_view cause = std::string_view(said).substr(own + kOwnError.size());
    if (cause.starts_with(member.host + ": ")) cause.remove_prefix(member.host.size() + 2);
    error.cause = fmt::format("rank {} could not join: {}", rank, cause);
  } else if (member.step == Step::copying) {
    error.cause = fmt::format("rank {} was still getting a copy of the program", rank);
    error.remedy = "run again, or raise --join-timeout";
  } else if (mentions(said, RemoteProgram::kNotInstalled)) {
    error.cause =
        fmt::format("rank {} could not be started: {}", rank, RemoteProgram::kNotInstalled);
    error.remedy = "install it on that host, at the same path or on PATH";
    if (!member.why_not_copied.empty()) {
      error.cause += ", and a copy failed: " + member.why_not_copied;
      error.remedy += "; or remove that cause (the one-file program needs no libraries)";
    }
  } else {
    error.cause = fmt::format("rank {} could not be started: {}{}", rank, ending,
                              said.empty() ? "" : ", saying: " + said);
    error.remedy = remote_ ? "check the host's name, and that logging in needs no password"
                           : "remove the cause, then run again";
  }
  return error;
}

}  // namespace weightcast
