#include <fmt/core.h>

#include <array>
#include <fstream>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "health/status_server.h"
#include "net/addresses.h"
#include "net/channel.h"
#include "net/local_socket.h"
#include "weightcast/status.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A member that is not frozen says hello at once.
constexpr Seconds kTimeToGreet{1};
constexpr std::size_t kLongestReport = 64 << 20;

// Up to the first line feed, or to the end. Empty if the server stops answering.
std::string send_and_read(const Channel& channel, const std::string& line, Seconds silence,
                          bool to_the_end) {
  IoWatchdog watchdog;
  const WaitLimits wait = WaitLimits::until_stopped(silence, watchdog);
  std::string answer;
  try {
    channel.write(line, wait);
    std::array<char, 16 << 10> piece{};
    while (answer.size() < kLongestReport && (to_the_end || !answer.ends_with('\n'))) {
      const std::size_t got = channel.read_some(piece, wait);
      if (got == 0) break;
      answer.append(piece.data(), got);
    }
  } catch (const Failure&) {
    return {};
  }
  return answer;
}

std::string ask_for_report(const Channel& channel, const StatusOptions& options) {
  if (send_and_read(channel, "CLIENT PROTOCOL 2\n", kTimeToGreet, false) != "SERVER PROTOCOL 2\n")
    return {};
  const Seconds silence = options.timeout + (2 * kTimeToGreet);
  for (const std::string& setting :
       {fmt::format("TIMEOUT {}\n", options.timeout.count()),
        fmt::format("SET FORMAT {}\n", options.json ? "json" : "text")}) {
    if (send_and_read(channel, setting, silence, false) != "OK\n") return {};
  }
  const std::string report =
      send_and_read(channel, options.verbose ? "VERBOSE STATUS\n" : "STATUS\n", silence, true);
  std::string safe;
  for (const std::string_view line : split(report, '\n')) {
    if (!line.empty()) safe += printable(line) + "\n";
  }
  return safe;
}

std::vector<std::string> ask_local_groups(const StatusOptions& options) {
  std::map<std::string, std::set<std::string>> members_by_group;
  std::ifstream sockets("/proc/self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t start = line.find(" @" + status_socket_prefix());
    if (start == std::string::npos) continue;
    const std::string name = line.substr(start + 2);
    members_by_group[name.substr(0, name.rfind('-'))].insert(name);
  }
  std::vector<std::string> reports;
  for (const auto& [group, members] : members_by_group) {
    for (const std::string& name : members) {
      Fd socket = connect_locally(name);
      std::string report = socket ? ask_for_report(Channel(std::move(socket)), options) : "";
      if (report.empty()) continue;
      reports.push_back(std::move(report));
      break;
    }
  }
  if (!reports.empty()) return reports;
  throw Failure(on_host(
      members_by_group.empty()
          ? make_error(ErrorCode::network, "no weightcast group of this user is running here",
                       "ask on one of its nodes, or give rank 0's HOST[:PORT]")
          : make_error(ErrorCode::timeout,
                       "the members on this node do not answer, and may be frozen",
                       "ask on another of the group's nodes"),
      local_host_name()));
}

std::string ask_from_afar(const StatusOptions& options) {
  const HostPort address = parse_host_port(options.address);
  check_access_flags(options.no_auth, options.tls);
  Credentials credentials{.job = Greeting::kAnyJob, .tls = options.tls};
  if (!options.no_auth) credentials.token = load_token(options.token, options.token_file);
  try {
    IoWatchdog watchdog;
    const WaitLimits wait = WaitLimits::until_stopped(options.timeout, watchdog);
    const auto endpoints = find_endpoints(address.host, address.port.value_or(kDefaultPort), wait);
    std::string report = ask_for_report(
        dial_channel(endpoints, credentials, {.purpose = Purpose::status}, wait), options);
    if (report.empty()) fail(ErrorCode::timeout, "the member there stopped answering", "");
    return report;
  } catch (const Failure& failure) {
    Error error = on_host(failure.error(), address.host);
    if (error.remedy.empty())
      error.remedy = "check the port, or run 'weightcast status' on one of the group's nodes";
    throw Failure(error);
  }
}

}  // namespace

std::vector<std::string> query_status(const StatusOptions& options) {
  if (options.address.empty()) return ask_local_groups(options);
  return {ask_from_afar(options)};
}

}  // namespace weightcast
