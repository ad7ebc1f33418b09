#include "weightcast/doctor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <map>

#include <bit>
#include <random>
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/threads.h"
#include "codec/compressor.h"
#include "files/file.h"
#include "net/addresses.h"
#include "origin/web/libcurl.h"
#include "transport/nccl/gpu.h"
#include "transport/rdma/cards.h"
#include "transport/rdma/libfabric.h"
#include "transport/rdma/ports.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

using Item = Diagnosis::Item;
using Items = std::vector<Item>;

// A dead mount or a wedged driver never answers, and finding those is what a doctor is for.
constexpr std::chrono::seconds kTimeToExamine{30};

// If `look` fails, that is the problem of one item with this name.
Items examine_apart(const std::string& name, std::function<Items()> look) {
  auto answer = start_detached(std::move(look));
  try {
    if (answer.wait_for(kTimeToExamine) == std::future_status::ready) return answer.get();
    fail(ErrorCode::timeout, fmt::format("it has not answered for {} s", kTimeToExamine.count()),
         "look for its driver or its mount in the kernel's log");
  } catch (const Failure& failure) {
    return {{.name = name, .problem = failure.error()}};
  }
}

Items interface_items() {
  Items items;
  for (const std::string& name : names_in_folder("/sys/class/net")) {
    const std::string state = read_kernel_file("/sys/class/net/" + name + "/operstate");
    if (name == "lo" || state.empty()) continue;
    std::vector<InterfaceAddress> addresses;
    try {
      addresses = local_addresses({name});
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): it is down, or has no address
    }
    Item& item = items.emplace_back(Item{.name = name, .facts = {{"state", state}}});
    if (state == "down" || state == "lowerlayerdown") {
      item.problem =
          make_error(ErrorCode::network, "it is down", "check its cable, and bring it up");
    } else if (addresses.empty()) {
      item.problem = make_error(ErrorCode::network, "it has no address",
                                "give it one, unless it is part of a bond or a bridge");
    }
    if (addresses.empty()) continue;
    for (const InterfaceAddress& address : addresses)
      item.summary +=
          fmt::format("{}{}/{}", item.summary.empty() ? "" : " ", address.ip, address.prefix_bits);
    const InterfaceAddress& first = addresses.front();
    item.facts.insert(item.facts.end(), {{"addresses", item.summary}, {"mtu", first.mtu}});
    if (first.speed_mbit > 1) item.facts.emplace_back("speed_mbit", first.speed_mbit);
    item.summary += fmt::format(
        ", {}, MTU {}{}",
        first.speed_mbit > 1 ? fmt::format("{:g} Gbit/s", first.speed_mbit / 1e3) : "speed unknown",
        first.mtu, first.management ? ", default route" : "");
  }
  return items;
}

Items port_items() {
  Items items;
  for (const RdmaPort& port : list_rdma_ports()) {
    items.push_back({.name = port.device,
                     .summary = fmt::format("port {}, {}, {}, {}", port.number,
                                            lower_case(port.state), port.link_layer, port.rate),
                     .facts = {{"port", port.number},
                               {"state", port.state},
                               {"link_layer", port.link_layer},
                               {"rate", port.rate}},
                     .problem = port.problem});
  }
  return items;
}

Items libfabric_items() {
  const std::string version = Libfabric::get().version_text();
  Items items{
      {.name = "libfabric", .summary = "version " + version, .facts = {{"version", version}}}};
  std::map<std::pair<bool, std::string>, std::vector<std::string>> by_provider;
  for (const Card& card : list_cards())
    by_provider[{card.software, card.provider}].push_back(card.name);
  for (const auto& [provider, names] : by_provider) {
    const auto& [software, name] = provider;
    items.push_back(
        {.name = name,
         .summary = list_some(names) + (software ? " (in software; only for trials)" : ""),
         .facts = {{"kind", software ? "software" : "hardware"},
                   {"devices", fmt::format("{}", fmt::join(names, " "))}}});
  }
  return items;
}

Items gpu_items() {
  Items items;
  for (const Gpu& gpu : list_gpus()) {
    items.push_back({.name = std::to_string(items.size()),
                     .summary = fmt::format("{}, {}", gpu.name, format_size(gpu.memory_bytes)),
                     .facts = {{"model", gpu.name}, {"memory_bytes", gpu.memory_bytes}}});
  }
  return items;
}

Items nccl_items() {
  const std::string version = nccl_version();
  return {{.name = "NCCL", .summary = "version " + version, .facts = {{"version", version}}}};
}

Items libcurl_items() {
  const std::string version = curl().version_info(CURLVERSION_NOW)->version;
  return {{.name = "libcurl", .summary = "version " + version, .facts = {{"version", version}}}};
}

// BF16 numbers with the spread of a trained layer's.
std::vector<char> made_up_weights(std::size_t bytes) {
  std::mt19937 random;
  std::normal_distribution<float> weight(0, 0.05F);
  std::vector<char> weights;
  while (weights.size() < bytes) {
    const auto bits = std::bit_cast<std::uint32_t>(weight(random));
    weights.insert(weights.end(), {static_cast<char>(bits >> 16U), static_cast<char>(bits >> 24U)});
  }
  return weights;
}

// The best of some runs, in bytes a second.
std::uint64_t speed_of(std::size_t bytes, const Task& run) {
  Seconds best = Seconds::max();
  for (int i = 0; i < 20; ++i) {
    const Clock::time_point began = Clock::now();
    run();
    best = std::min<Seconds>(best, Clock::now() - began);
  }
  return static_cast<std::uint64_t>(static_cast<double>(bytes) / best.count());
}

Items compression_items() {
  std::vector<char> weights = made_up_weights(256 << 10);
  codec::Compressor compressor;
  std::span<const char> coded;
  const std::uint64_t compress =
      speed_of(weights.size(), [&] { coded = compressor.compress(weights); });
  const std::uint64_t decompress = speed_of(weights.size(), [&] {
    if (!compressor.decompress(coded, weights))
      fail(ErrorCode::internal, "it cannot read what it has written",
           "pass --compress never, and report this");
  });
  return {{.name = std::string(codec::fastest_kernels().name),
           .summary = fmt::format("one core compresses BF16 at {}/s, and decompresses it at {}/s",
                                  format_size(compress), format_size(decompress)),
           .facts = {{"compress_bytes_per_second", compress},
                     {"decompress_bytes_per_second", decompress}}}};
}

Items limit_items() {
  // Rank 0 of a large group, or a busy agent. weightcast raises the soft limit by itself.
  constexpr std::uint64_t kEnoughFiles = 4'096;
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  Item open{.name = "open files",
            .summary = fmt::format("{}, and {} at the most", files.rlim_cur, files.rlim_max),
            .facts = {{"soft", files.rlim_cur}, {"hard", files.rlim_max}}};
  if (files.rlim_max < kEnoughFiles) {
    open.problem = make_error(ErrorCode::limit, "rank 0 needs two for each member, and some more",
                              fmt::format("raise the hard limit (ulimit -Hn) to {}", kEnoughFiles));
  }
  const auto lockable = lockable_bytes();
  Item locked{.name = "locked memory", .summary = lockable ? format_size(*lockable) : "unlimited"};
  if (lockable) locked.facts = {{"bytes", *lockable}};
  if (lockable && *lockable < kLeastLockable) {
    locked.problem = make_error(ErrorCode::limit,
                                fmt::format("RDMA cards need {}, unless the process is privileged",
                                            format_size(kLeastLockable)),
                                kLockRemedy);
  }
  return {open, locked};
}

// Of the nearest folder that exists, which is where a new one would be made.
Items disk_items(const std::string& folder) {
  std::string path = canonical_path(folder, ErrorCode::destination);
  while (::access(path.c_str(), F_OK) != 0 && errno == ENOENT) path = std::string(parent_of(path));
  const Directory directory = Directory::open(path, ErrorCode::destination);
  const FreeSpace free = directory.free_space();
  const char* kind = directory.networked() ? "network" : "local";
  Item item{
      .name = folder, .summary = fmt::format("{} file system", kind), .facts = {{"kind", kind}}};
  if (free.bytes != UINT64_MAX) {
    item.summary = fmt::format("{} free, {}", format_size(free.bytes), item.summary);
    item.facts.emplace_back("free_bytes", free.bytes);
  }
  if (::access(path.c_str(), W_OK) != 0) {
    item.problem = make_error(ErrorCode::destination, "cannot write there: " + system_reason(errno),
                              "choose another destination, or give this user access");
  }
  return {item};
}

Items rdma_verdict() {
  // As a transfer would find it: only those who set FI_PROVIDER get an imitation.
  const CardChoice choice =
      CardChoice::make({.required = environment_variable("FI_PROVIDER").has_value()});
  if (choice.otherwise) throw Failure(choice.otherwise->why);
  std::vector<std::string> names;
  for (const Card& card : choice.cards) {
    card.try_opening();
    names.push_back(card.name);
  }
  const Card& first = choice.cards.front();
  return {{.name = "rdma",
           .summary = fmt::format("{} on {}; {}", first.provider, list_some(names),
                                  first.software ? "only with --transport rdma" : "auto takes it"),
           .facts = {{"provider", first.provider}}}};
}

Items nccl_verdict() {
  require_gpu(std::nullopt);
  return {{.name = "nccl", .summary = "with --transport nccl"}};
}

}  // namespace

Diagnosis diagnose(const std::vector<std::string>& folders) {
  Items transports{{.name = "tcp", .summary = "always"}};
  transports.push_back(examine_apart("rdma", rdma_verdict).front());
  transports.push_back(examine_apart("nccl", nccl_verdict).front());
  Items disks;
  for (const std::string& folder : folders.empty() ? std::vector<std::string>{"."} : folders)
    disks.push_back(examine_apart(folder, [folder] { return disk_items(folder); }).front());
  return {
      .host = local_host_name(),
      .sections = {
          {"transports", "Transports", transports},
          {"interfaces", "Interfaces", interface_items()},
          {"rdma_devices", "RDMA devices", port_items()},
          {"libfabric", "libfabric and its providers", examine_apart("libfabric", libfabric_items)},
          {"gpus", "GPUs", examine_apart("CUDA", gpu_items)},
          {"nccl", "NCCL", examine_apart("NCCL", nccl_items)},
          {"libcurl", "Hugging Face, S3 and HTTP", examine_apart("libcurl", libcurl_items)},
          {"compression", "Compression", examine_apart("codec", compression_items)},
          {"limits", "Limits", limit_items()},
          {"disks", "Free space", disks}}};
}

}  // namespace weightcast
