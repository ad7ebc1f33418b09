#include "engine/timeline.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/strings.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// About 100 MB of trace. A longer or larger job gets a coarser one.
constexpr std::size_t kMostSamples = 250'000;

const char* longest_wait(const Waited& before, const Waited& after, bool starving) {
  const Seconds disk = after.disk - before.disk;
  const Seconds parent = after.parent - before.parent;
  const Seconds cpu = after.cpu - before.cpu;
  // A wait is counted when it ends, so one that is still going on shows only as hunger.
  if (starving) return "data from its peers";
  if (disk + parent + cpu < kHeartbeatPeriod / 4) return "";
  if (disk >= std::max(parent, cpu)) return "its disk";
  return parent >= cpu ? "data from its peers" : "its CPU";
}

std::string doing(const TransferState& state, const Heartbeat& heartbeat) {
  if (heartbeat.assembled) return "publishing";
  std::vector<std::string> parents;
  for (const Flow& flow : heartbeat.in) {
    if (flow.peer < state.roster.size()) parents.push_back(state.describe(flow.peer));
  }
  return parents.empty() ? "transferring" : "receiving from " + list_some(parents);
}

class TraceFile {
 public:
  using Json = nlohmann::json;

  explicit TraceFile(const std::string& path) : path_(path), file_(path) {
    file_ << R"({"traceEvents":[)";
  }

  void add(const char* kind, std::string_view name, std::uint32_t process, Seconds at, Json more) {
    more.update(
        {{"ph", kind}, {"name", printable(name)}, {"pid", process}, {"ts", microseconds(at)}});
    file_ << std::exchange(separator_, ",\n") << more.dump();
  }

  void close() {
    file_ << "\n]}\n";
    file_.close();
    if (!file_) fail_system(ErrorCode::destination, errno, "write the trace", path_);
  }

  static std::int64_t microseconds(Seconds time) {
    return static_cast<std::int64_t>(time.count() * 1e6);
  }

 private:
  std::string path_;
  std::ofstream file_;
  const char* separator_ = "\n";
};

}  // namespace

void Timeline::set(Track track, const std::string& text) {
  std::vector<Text>& slices = slices_[track];
  if (slices.empty() || slices.back().text != text) slices.push_back({now(), text});
}

void Timeline::on_phase(const TransferState& state) {
  static constexpr std::array kNames{"recovering", "beginning",    "listing",  "marking", "looking",
                                     "comparing",  "transferring", "stopping", "stopping"};
  set({kGroup, kDoing}, kNames.at(static_cast<std::size_t>(state.phase)));
  if (std::exchange(phase_, state.phase) == Phase::copy || phase_ != Phase::copy) return;
  for (const Rank rank : state.ranks_where(&MemberState::active))
    set_doing(rank, state.members[rank].writes() ? "transferring" : "serving");
}

void Timeline::on_message(const TransferState& state, Rank rank, const Message& message) {
  const MemberState& member = state.members[rank];
  if (const auto* update = std::get_if<msg::Update>(&message)) {
    on_heartbeat(rank, update->heartbeat, update->counters);
    if (member.is_writing() && member.pending()) set_doing(rank, doing(state, update->heartbeat));
  } else if (std::holds_alternative<msg::Begin>(message)) {
    set_doing(rank, "negotiating");
  } else if (std::holds_alternative<msg::Published>(message)) {
    set_doing(rank, "complete, and serving");
  } else if (const auto* failed = std::get_if<msg::Failed>(&message)) {
    if (phase_ < Phase::stop) set_doing(rank, "failed: " + failed->error.cause);
  } else if (const auto* stopped = std::get_if<msg::Stopped>(&message)) {
    on_heartbeat(rank, {.span = state.elapsed()}, stopped->counters);
    set_doing(rank, "");
  } else if (const auto* fallback = std::get_if<msg::Fallback>(&message);
             fallback != nullptr && !fallback->expected) {
    marks_.emplace(rank, Text{now(), fallback->why.cause});
  }
}

void Timeline::on_heartbeat(Rank rank, const Heartbeat& heartbeat, const msg::Counters& counters) {
  std::vector<Sample>& samples = samples_[rank];
  if (!samples.empty() && now() - samples.back().at < spacing_) return;
  if (samples.empty()) samples.push_back({std::max(now() - heartbeat.span, Seconds(0))});
  set({rank + 1, kWaiting},
      longest_wait(samples.back().counters.waited, counters.waited, heartbeat.starving));
  samples.push_back({now(), counters});
  if (++recorded_ == kMostSamples) thin_out();
}

void Timeline::thin_out() {
  for (auto& [rank, samples] : samples_)
    std::erase_if(samples, [drop = true](const Sample&) mutable { return drop = !drop; });
  recorded_ /= 2;
  spacing_ = 2 * std::max(spacing_, kHeartbeatPeriod);
}

void Timeline::write(const std::string& path, const Report& report) const {
  const Seconds end = now();
  TraceFile file(path);
  const auto name = [&](std::uint32_t process, const std::string& text) {
    file.add("M", "process_name", process, {}, {{"args", {{"name", printable(text)}}}});
    file.add("M", "process_sort_index", process, {}, {{"args", {{"sort_index", process}}}});
  };
  // Perfetto takes process 0 for the kernel's idle task, and a thread's number must be its own.
  const auto process_of = [](std::uint32_t owner) { return 10 * (owner + 1); };
  name(process_of(kGroup), "the group");
  for (const NodeReport& node : report.nodes)
    name(process_of(static_cast<Rank>(node.rank) + 1),
         fmt::format("{} (rank {})", node.host, node.rank));

  for (const auto& [track, slices] : slices_) {
    const std::uint32_t process = process_of(track.first);
    const std::uint32_t thread = process + track.second;
    file.add(
        "M", "thread_name", process, {},
        {{"tid", thread}, {"args", {{"name", track.second == kDoing ? "doing" : "waiting for"}}}});
    for (std::size_t i = 0; i < slices.size(); ++i) {
      const auto until = TraceFile::microseconds(i + 1 < slices.size() ? slices[i + 1].at : end);
      if (slices[i].text.empty()) continue;
      file.add("X", slices[i].text, process, slices[i].at,
               {{"tid", thread}, {"dur", until - TraceFile::microseconds(slices[i].at)}});
    }
  }
  for (const auto& [rank, event] : marks_) {
    const std::uint32_t process = process_of(rank + 1);
    file.add("i", event.text, process, event.at, {{"tid", process + kDoing}, {"s", "t"}});
  }
  for (const auto& [rank, samples] : samples_) {
    const std::uint32_t process = process_of(rank + 1);
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const Sample& from = samples[i];
      const Sample& to = samples[std::min(i + 1, samples.size() - 1)];
      // A restarted member counts from 0 again.
      const auto rate = [&](std::uint64_t msg::Counters::* count) {
        const std::uint64_t bytes =
            to.counters.*count - std::min(to.counters.*count, from.counters.*count);
        return static_cast<double>(bytes) / 1e6 / std::max((to.at - from.at).count(), 1e-3);
      };
      file.add(
          "C", "MB/s", process, from.at,
          {{"args",
            {{"received", rate(&msg::Counters::received)}, {"sent", rate(&msg::Counters::sent)}}}});
    }
  }
  file.close();
}

void Timeline::check_path(const Transfer& transfer) {
  const std::string& path = transfer.options.trace;
  std::error_code ignored;
  const bool exists = ::access(path.c_str(), F_OK) == 0;
  const std::string folder = join_path(parent_of(path), ".");
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  if (is_folder || ::access(exists ? path.c_str() : folder.c_str(), W_OK) != 0)
    fail_system(ErrorCode::usage, is_folder ? EISDIR : errno, "write the trace", path);
  if (!exists) return;
  const std::string file = std::filesystem::canonical(path, ignored);
  for (const std::string& own : {transfer.source, transfer.destination}) {
    const std::string root = std::filesystem::canonical(own, ignored);
    if (!root.empty() && path_below(root, file))
      fail_at(ErrorCode::usage, path, "the trace would replace one of the transfer's files",
              "write it elsewhere");
  }
}

}  // namespace weightcast
