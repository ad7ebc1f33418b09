#include "launch/launched_members.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/clock.h"
#include "launch/host_list.h"
#include "launch/locality.h"
#include "launch/shell_words.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToLeave{3};
constexpr std::string_view kOwnError = "weightcast: error: ";

std::vector<std::string> remote_shell(const GroupOptions& options) {
  std::vector<std::string> words = split_words(options.rsh);
  if (!words.empty()) return words;
  const auto wait =
      std::clamp(std::min(options.peer_timeout, options.join_timeout).count(), 1.0, 600.0);
  return {"ssh", "-T", "-o", "BatchMode=yes", "-o", fmt::format("ConnectTimeout={:.0f}", wait)};
}

// The user's login shell may be any, so it is asked only to run sh.
std::string remote_command(const std::string& program) {
  constexpr std::string_view kScript =
      R"(if [ -x "$0" ] && [ -f "$0" ]; then exec "$0" member; else exec weightcast member; fi)";
  return fmt::format("exec sh -c {} {}", quote_word(kScript), quote_word(program));
}

}  // namespace

LaunchedMembers::LaunchedMembers(const Membership& leader, const GroupOptions& options,
                                 const Contact& contact)
    : remote_(!leader.local), time_to_leave_(kTimeToLeave), peer_timeout_(options.peer_timeout) {
  Invitation invitation = invitation_from(leader, options, contact);
  invitation.settings = fabric_settings();
  // For agents. The other hosts may not have the file.
  if (!options.token_file.empty())
    invitation.options.token = load_token(options.token, options.token_file);
  for (const std::string& host : leader.launched) {
    std::vector<std::string> command{options.program, "member"};
    if (remote_) {
      command = remote_shell(options);
      const Login login = login_of(host);
      if (login.port) command.insert(command.end(), {"-p", std::to_string(*login.port)});
      command.push_back(login.target);
      command.push_back(remote_command(options.program));
    }
    ++invitation.membership.rank;
    invitation.membership.host = without_user(host);
    const auto listed = options.host_localities.find(invitation.membership.host);
    invitation.membership.locality =
        listed == options.host_localities.end() ? "" : clean_locality(listed->second);
    hands_.emplace_back(invitation.membership.host, command)
        .child.write(write_invitation(invitation));
  }
}

LaunchedMembers::~LaunchedMembers() {  // NOLINT(bugprone-exception-escape): only when out of memory
  for (Hand& hand : hands_) hand.child.close_input();
  const Clock::time_point deadline = Clock::now() + to_duration(time_to_leave_);
  for (Hand& hand : hands_) {
    while (!hand.child.poll() && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

void LaunchedMembers::order(const Order& order) {
  // --keep, and a benchmark that fails, leave each member with large files to remove.
  if (order.bench || (order.transfer && order.transfer->options.keep))
    time_to_leave_ = std::max(kTimeToLeave, peer_timeout_);
  const std::string line = write_order(order);
  for (Hand& hand : hands_) hand.child.write(line);
}

std::vector<std::pair<Rank, Error>> LaunchedMembers::poll() {
  std::vector<std::pair<Rank, Error>> ended;
  Rank rank = 0;
  for (Hand& hand : hands_) {
    ++rank;
    const auto ending = hand.child.poll();
    if (!ending || std::exchange(hand.reported, true)) continue;
    const std::string said = hand.child.last_words();
    // Then it was started well enough, and its message has a remedy of its own.
    if (const auto own = said.rfind(kOwnError); own != std::string::npos) {
      std::string_view cause = std::string_view(said).substr(own + kOwnError.size());
      if (cause.starts_with(hand.host + ": ")) cause.remove_prefix(hand.host.size() + 2);
      ended.emplace_back(rank,
                         Error{.code = ErrorCode::member_lost,
                               .host = hand.host,
                               .cause = fmt::format("rank {} could not join: {}", rank, cause)});
      continue;
    }
    ended.emplace_back(
        rank, Error{.code = ErrorCode::member_lost,
                    .host = hand.host,
                    .cause = fmt::format("rank {} could not be started: {}{}", rank, *ending,
                                         said.empty() ? "" : ", saying: " + said),
                    .remedy = remote_ ? "check the host's name, that logging in needs no password, "
                                        "and that weightcast is there at the same path or on PATH"
                                      : "remove the cause, then run again"});
  }
  return ended;
}

}  // namespace weightcast
