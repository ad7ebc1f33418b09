#include "health/status_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/strings.h"
#include "core/index_set.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t kClockToleranceUs = 1'000'000;

struct Remark {
  std::string kind;
  std::vector<Rank> ranks;
  std::string text;
};

struct Findings {
  std::string state;
  std::size_t hosts = 0;
  std::vector<Remark> errors;
  std::vector<Remark> warnings;
  std::vector<double> round_trips_ms;  // sorted

  [[nodiscard]] double mean_round_trip_ms() const {
    return std::reduce(round_trips_ms.begin(), round_trips_ms.end()) /
           static_cast<double>(round_trips_ms.size());
  }
};

using Grouping = std::map<std::string, std::vector<Rank>>;

Grouping group_by(const GroupStatus& status,
                  const std::function<std::string(const MemberStatus&)>& key) {
  Grouping groups;
  for (const auto& [rank, member] : status.answers) groups[key(member)].push_back(rank);
  return groups;
}

std::string majority(const Grouping& groups) {
  const auto largest =
      std::ranges::max_element(groups, {}, [](const auto& g) { return g.second.size(); });
  return largest == groups.end() ? "" : largest->first;
}

void note_mismatches(const Grouping& groups, std::vector<Remark>& warnings) {
  const std::string usual = majority(groups);
  for (const auto& [what, ranks] : groups) {
    if (what != usual)
      warnings.push_back({"MISMATCH", ranks, fmt::format("{}, where most {}", what, usual)});
  }
}

// Within a transfer the phases differ by role, which is no mismatch.
std::string state_of(const MemberStatus& member) {
  return member.phase == "forming" || member.phase == "idle" ? member.phase : "running";
}

std::string operations_of(const MemberStatus& member) {
  std::vector<std::string> counts;
  for (const Operation kind :
       {Operation::broadcast, Operation::all_gather, Operation::gather, Operation::pull}) {
    const auto index = static_cast<std::size_t>(kind);
    if (index < member.operations.size() && member.operations[index] > 0) {
      counts.push_back(fmt::format("{} {}", member.operations[index], to_string(kind)));
    }
  }
  return "began " + (counts.empty() ? "nothing" : list_some(counts));
}

Findings examine(const GroupStatus& status) {
  Findings found{.state = majority(group_by(status, state_of))};
  std::set<std::string> hosts;
  std::vector<Rank> silent;
  for (Rank rank = 0; rank < status.roster.size(); ++rank) {
    if (!status.roster[rank].host.empty()) hosts.insert(status.roster[rank].host);
    if (status.formed && !status.answers.contains(rank) &&
        std::ranges::count(status.dead, rank) == 0) {
      silent.push_back(rank);
    }
  }
  found.hosts = hosts.size();
  if (!silent.empty()) found.errors.push_back({"INCOMPLETE", silent, "did not answer"});
  if (!status.dead.empty()) found.errors.push_back({"DEAD", status.dead, "declared dead"});

  for (const auto& [rank, member] : status.answers) {
    if (member.error) found.errors.push_back({"ERROR", {rank}, member.error->message()});
    std::set<Rank> compared;
    for (const LinkStatus& link : member.links) {
      found.round_trips_ms.push_back(static_cast<double>(link.round_trip_us) / 1000);
      const auto ahead = static_cast<double>(link.clock_ahead_us);
      const double doubt = kClockToleranceUs + static_cast<double>(link.round_trip_us);
      if (-ahead > doubt && compared.insert(link.peer).second) {
        found.warnings.push_back(
            {"CLOCK", {rank}, fmt::format("{:.1f} s ahead of rank {}", -ahead / 1e6, link.peer)});
      }
    }
  }
  std::ranges::sort(found.round_trips_ms);
  note_mismatches(group_by(status, [](const MemberStatus& m) { return "are " + state_of(m); }),
                  found.warnings);
  note_mismatches(group_by(status, operations_of), found.warnings);
  return found;
}

// A few are named in full, and many by their ranges.
std::string name_ranks(const GroupStatus& status, const std::vector<Rank>& ranks) {
  std::vector<std::string> names;
  if (ranks.size() <= 3) {
    for (const Rank rank : ranks) {
      const Peer& peer = status.roster.at(rank);
      names.push_back(peer.pid == 0
                          ? describe(status.roster, rank)
                          : fmt::format("rank {} ({}, pid {})", rank, peer.host, peer.pid));
    }
    return list_some(names);
  }
  std::string text = "ranks ";
  for (const Run& run : to_runs(ranks)) {
    text += run.count == 1 ? fmt::format("{},", run.first)
                           : fmt::format("{}-{},", run.first, run.first + run.count - 1);
  }
  text.pop_back();
  return text;
}

std::string progress_line(const GroupStatus& status, const std::vector<Rank>& ranks) {
  const auto slowest =
      std::ranges::min(ranks, {}, [&](Rank rank) { return status.answers.at(rank).bytes_done; });
  const MemberStatus& member = status.answers.at(slowest);
  std::string text = name_ranks(status, ranks) + ": " + member.phase;
  if (member.bytes > 0) {
    text += fmt::format(", {}{} of {}", ranks.size() > 1 ? "at least " : "",
                        format_size(member.bytes_done), format_size(member.bytes));
  }
  if (member.phase == "transferring")
    text += fmt::format(", {}/s over {}", format_size(member.rate), member.transport);
  if (ranks.size() == 1 && member.gpu) text += fmt::format(" on GPU {}", *member.gpu);
  if (ranks.size() == 1 && !member.parents.empty()) {
    std::vector<std::string> parents(member.parents.size());
    std::ranges::transform(member.parents, parents.begin(),
                           [&](Rank r) { return describe(status.roster, r); });
    text += " from " + list_some(parents);
  }
  return member.waits_for.empty() ? text : text + "; waiting for " + member.waits_for;
}

// Members are alike if they do the same, and are within a few percent of the one furthest ahead.
Grouping group_alike(const GroupStatus& status, bool verbose) {
  std::uint64_t most = 0;
  for (const auto& [rank, member] : status.answers) {
    if (member.phase == "transferring") most = std::max(most, member.bytes_done);
  }
  return group_by(status, [&](const MemberStatus& member) {
    const bool lags =
        member.phase == "transferring" && member.bytes_done + (member.bytes / 20) < most;
    return verbose || lags ? fmt::format("~{:08}", member.rank)
                           : fmt::format("{} {} {}", member.phase, member.waits_for, member.bytes);
  });
}

Json remarks_json(const std::vector<Remark>& remarks) {
  Json list = Json::array();
  for (const Remark& remark : remarks) {
    list.push_back(
        {{"kind", remark.kind}, {"ranks", remark.ranks}, {"text", printable(remark.text)}});
  }
  return list;
}

Json member_json(const GroupStatus& status, Rank rank) {
  const Peer& peer = status.roster[rank];
  Json object = {{"rank", rank}, {"host", printable(peer.host)}, {"pid", peer.pid}};
  const auto answer = status.answers.find(rank);
  if (answer == status.answers.end()) {
    object["phase"] = std::ranges::count(status.dead, rank) > 0 ? "dead" : "unknown";
    return object;
  }
  const MemberStatus& member = answer->second;
  object.update(
      {{"phase", printable(member.phase)},
       {"waits_for", member.waits_for.empty() ? Json() : Json(printable(member.waits_for))},
       {"bytes_done", member.bytes_done},
       {"bytes", member.bytes},
       {"bytes_per_second", member.rate},
       {"parents", member.parents},
       {"transport", printable(member.transport)},
       {"gpu", member.gpu ? Json(*member.gpu) : Json()},
       {"error", member.error ? Json(member.error->message()) : Json()}});
  if (member.error) {
    for (const auto& [key, text] : member.error->details()) object["error_detail"][key] = text;
  }
  return object;
}

}  // namespace

std::string status_text(const GroupStatus& status, bool verbose) {
  const Findings found = examine(status);
  std::string text;
  const auto line = [&](const std::string& words) { text += printable(words) + "\n"; };
  line(fmt::format("weightcast group of {} processes on {} hosts: {}, as rank {} sees it",
                   status.roster.size(), found.hosts, found.state, status.asked));
  for (const auto& [key, ranks] : group_alike(status, verbose))
    line("  " + progress_line(status, ranks));
  if (const auto& trips = found.round_trips_ms; !trips.empty()) {
    line(fmt::format("  round trips: least {:.2f} ms, mean {:.2f} ms, greatest {:.2f} ms",
                     trips.front(), found.mean_round_trip_ms(), trips.back()));
  }
  for (const auto& [heading, remarks] :
       {std::pair("Errors", &found.errors), std::pair("Warnings", &found.warnings)}) {
    if (!remarks->empty()) line(heading);
    for (const Remark& remark : *remarks) {
      line(fmt::format("  {}  {}: {}", remark.kind, name_ranks(status, remark.ranks), remark.text));
    }
  }
  return text;
}

std::string status_json(const GroupStatus& status) {
  const Findings found = examine(status);
  Json object = {{"state", printable(found.state)},
                 {"hosts", found.hosts},
                 {"processes", status.roster.size()},
                 {"asked", status.asked},
                 {"incomplete", status.answers.size() + status.dead.size() != status.roster.size()},
                 {"members", Json::array()},
                 {"round_trip_ms", nullptr},
                 {"errors", remarks_json(found.errors)},
                 {"warnings", remarks_json(found.warnings)}};
  for (Rank rank = 0; rank < status.roster.size(); ++rank)
    object["members"].push_back(member_json(status, rank));
  if (const auto& trips = found.round_trips_ms; !trips.empty()) {
    object["round_trip_ms"] = {
        {"least", trips.front()}, {"mean", found.mean_round_trip_ms()}, {"greatest", trips.back()}};
  }
  return object.dump() + "\n";
}

std::string event_line(const Peer& peer, Rank rank, std::string_view event, bool json) {
  const std::string host = printable(peer.host);
  if (!json) return fmt::format("rank {} ({}, pid {}): {}\n", rank, host, peer.pid, event);
  return Json{{"event", event}, {"rank", rank}, {"host", host}, {"pid", peer.pid}}.dump() + "\n";
}

}  // namespace weightcast
