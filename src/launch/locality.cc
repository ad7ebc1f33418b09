#include "launch/locality.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "core/limits.h"

namespace weightcast {
namespace {

// "s0.s3.gpu07", with the pattern "switch.switch.node". A node's name may hold dots of its own.
std::string slurm_locality(const Environment& environment) {
  const std::string address = environment("SLURM_TOPOLOGY_ADDR").value_or("");
  const std::string pattern = environment("SLURM_TOPOLOGY_ADDR_PATTERN").value_or(address);
  const auto names = split(address, '.');
  const std::size_t switches = std::min(names.size(), split(pattern, '.').size()) - 1;
  std::string path;
  for (std::size_t i = 0; i < switches; ++i) path += fmt::format("{}/", names[i]);
  return path;
}

}  // namespace

std::string clean_locality(std::string_view path) {
  std::string clean;
  std::size_t levels = 0;
  for (const std::string_view level : split(path, '/')) {
    if (trim(level).empty()) continue;
    clean += fmt::format("{}{}", levels++ == 0 ? "" : "/", trim(level));
  }
  if (levels > limits::kLocalityLevels || clean.size() > limits::kLocalityBytes) {
    fail(ErrorCode::usage,
         fmt::format("the locality '{}' is past the limit of {} levels and {} bytes",
                     path.substr(0, 80), limits::kLocalityLevels, limits::kLocalityBytes),
         "write it like eu-west/pod2/rack7");
  }
  return clean;
}

std::string find_locality(const std::string& given, const Environment& environment) {
  if (!given.empty()) return clean_locality(given);
  const std::string variable = clean_locality(environment("WEIGHTCAST_LOCALITY").value_or(""));
  return variable.empty() ? clean_locality(slurm_locality(environment)) : variable;
}

}  // namespace weightcast
