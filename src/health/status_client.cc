#include <fmt/core.h>
#include <sys/socket.h>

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
#include "weightcast/status.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A member that is not frozen says hello at once.
constexpr Seconds kTimeToGreet{1};
constexpr std::size_t kLongestReport = 64 << 20;

void set_patience(const Fd& socket, Seconds patience) {
  const auto micros =
      std::chrono::duration_cast<std::chrono::microseconds>(to_duration(patience)).count();
  const timeval limit{.tv_sec = micros / 1'000'000, .tv_usec = micros % 1'000'000};
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, direction, &limit, sizeof limit);
  }
}

// Up to the first line feed, or to the end. Empty if the server stops answering.
std::string send_and_read(const Fd& socket, const std::string& line, bool to_the_end) {
  if (::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) return {};
  std::string answer;
  std::array<char, 16 << 10> piece{};
  while (answer.size() < kLongestReport && (to_the_end || !answer.ends_with('\n'))) {
    const ssize_t got = ::recv(socket.get(), piece.data(), piece.size(), 0);
    if (got < 0) return {};
    if (got == 0) break;
    answer.append(piece.data(), static_cast<std::size_t>(got));
  }
  return answer;
}

std::string ask_for_report(const Fd& socket, const StatusOptions& options) {
  set_patience(socket, kTimeToGreet);
  if (send_and_read(socket, "CLIENT PROTOCOL 2\n", false) != "SERVER PROTOCOL 2\n") return {};
  set_patience(socket, options.timeout + (2 * kTimeToGreet));
  for (const std::string& setting :
       {fmt::format("TIMEOUT {}\n", options.timeout.count()),
        fmt::format("SET FORMAT {}\n", options.json ? "json" : "text")}) {
    if (send_and_read(socket, setting, false) != "OK\n") return {};
  }
  const std::string report =
      send_and_read(socket, options.verbose ? "VERBOSE STATUS\n" : "STATUS\n", true);
  std::string safe;
  for (const std::string_view line : split(report, '\n')) {
    if (!line.empty()) safe += printable(line) + "\n";
  }
  return safe;
}

// Anyone can take any abstract name, so the owner is checked.
Fd connect_locally(const std::string& name) {
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  set_patience(socket, kTimeToGreet);
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool ours = connect_to_local_name(socket, name) &&
                    ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                    peer.uid == ::geteuid();
  return ours ? std::move(socket) : Fd();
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
      const Fd socket = connect_locally(name);
      std::string report = socket ? ask_for_report(socket, options) : "";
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
  Credentials credentials{.job = Greeting::kAnyJob};
  if (!options.no_auth) credentials.token = load_token(options.token, options.token_file);
  try {
    Activity activity;
    const Patience patience = Patience::until_stopped(options.timeout, activity);
    const auto endpoints =
        find_endpoints(address.host, address.port.value_or(kDefaultPort), patience);
    std::string report = ask_for_report(
        dial_channel(endpoints, credentials, {.purpose = Purpose::status}, patience).release(),
        options);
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
