#include "core/index_set.h"

#include <algorithm>
#include <iterator>

#include "base/fail.h"

namespace weightcast {

void append_run(std::vector<std::uint32_t>& indexes, Run run) {
  for (std::uint32_t i = 0; i < run.count; ++i) indexes.push_back(run.first + i);
}

Runs to_runs(const std::vector<std::uint32_t>& indexes) {
  Runs runs;
  for (const std::uint32_t index : indexes) {
    if (!runs.empty() && runs.back().first + runs.back().count == index) {
      ++runs.back().count;
    } else {
      runs.push_back({.first = index, .count = 1});
    }
  }
  return runs;
}

std::vector<std::uint32_t> from_runs(const Runs& runs, std::size_t bound) {
  std::vector<std::uint32_t> indexes;
  for (const Run& run : runs) {
    if (std::size_t{run.first} + run.count > bound || indexes.size() + run.count > bound) {
      fail_protocol("a peer named a chunk or a file that does not exist");
    }
    append_run(indexes, run);
  }
  return indexes;
}

Runs unite(const Runs& some, const Runs& others) {
  Runs all;
  std::ranges::merge(some, others, std::back_inserter(all), {}, &Run::first, &Run::first);
  Runs united;
  for (const Run run : all) {
    if (united.empty() || run.first > united.back().first + united.back().count) {
      united.push_back(run);
    } else {
      united.back().count =
          std::max(united.back().count, run.first + run.count - united.back().first);
    }
  }
  return united;
}

}  // namespace weightcast
