#include <fmt/core.h>

#include <fstream>
#include <sstream>

#include "base/clock.h"
#include "store/memory_store.h"
#include "yardsticks.h"

namespace weightcast::yardsticks {
namespace {

std::shared_ptr<const Base> folder_with(const std::string& name, const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  MemoryFolder::Files files{{name, std::make_shared<const std::string>(std::move(bytes).str())}};
  return as_base(std::make_shared<MemoryFolder>(path, 0, std::move(files)));
}

}  // namespace

void time_delta(const std::string& base_path, const std::string& path, std::size_t chunk_bytes,
                int runs) {
  const std::string name = "model.safetensors";
  const auto base = std::make_shared<BaseIndex>(folder_with(name, base_path));
  const auto file = folder_with(name, path)->open(name);
  Cursor cursor;
  codec::DeltaCoder coder;
  std::vector<char> chunk;
  std::vector<char> back;
  enum Step : std::uint8_t { kMake, kEncode, kApply, kSteps };
  std::array<Seconds, kSteps> best{};
  best.fill(Seconds::max());
  for (int run = 0; run < runs; ++run) {
    std::array<Seconds, kSteps> taken{};
    const auto timed = [&](Step step, const auto& work) {
      const Clock::time_point began = Clock::now();
      const auto result = work();
      taken.at(step) += Clock::now() - began;
      return result;
    };
    for (std::uint64_t offset = 0; offset < file->size(); offset += chunk_bytes) {
      chunk.resize(std::min<std::uint64_t>(chunk_bytes, file->size() - offset));
      back.resize(chunk.size());
      std::ignore = file->read(offset, chunk);
      const auto delta = timed(kMake, [&] {
        return cursor.deltas.make(base, {name, *file, offset, chunk}, cursor.compressor, false);
      });
      const auto preface = DeltaPreface::of(delta, chunk.size());
      if (!preface || !cursor.deltas.read_base(base, name, *preface, back))
        fail_at(ErrorCode::usage, base_path, "a chunk has no delta against it",
                "give an earlier version");
      timed(kEncode, [&] { return coder.encode(back, chunk, {}, cursor.compressor); });
      if (!timed(kApply, [&] { return cursor.deltas.apply(*preface, back, cursor.compressor); }) ||
          back != chunk)
        fail_at(ErrorCode::corrupt, path, "it has not come back", "");
    }
    for (std::size_t step = 0; step < kSteps; ++step)
      best.at(step) = std::min(best.at(step), taken.at(step));
  }
  const auto speed = [&](Step step) {
    return static_cast<double>(file->size()) / best.at(step).count();
  };
  fmt::print(R"({{"make": {}, "apply": {}, "read, hash and make": {}}})"
             "\n",
             speed(kEncode), speed(kApply), speed(kMake));
}

}  // namespace weightcast::yardsticks
