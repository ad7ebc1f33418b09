#include <fmt/core.h>

#include <fstream>
#include <iterator>
#include <vector>

#include "base/clock.h"
#include "base/copy_bytes.h"
#include "base/fail.h"
#include "codec/compressor.h"
#include "yardsticks.h"

namespace weightcast::yardsticks {

void time_codec(const std::string& path, std::size_t chunk_bytes, int runs) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<char> plain(std::istreambuf_iterator<char>(file), {});
  std::vector<char> coded(plain.size());
  std::vector<char> back(plain.size());
  std::vector<std::size_t> lengths((plain.size() + chunk_bytes - 1) / chunk_bytes);
  const auto chunk_of = [&](auto& bytes, std::size_t index) {
    const auto rest = std::span(bytes).subspan(index * chunk_bytes);
    return rest.first(std::min(rest.size(), chunk_bytes));
  };
  // The best of the runs, in bytes a second. `step` returns how much of `coded` it has passed.
  std::size_t size = 0;
  const auto speed_of = [&](const auto& step) {
    Seconds best = Seconds::max();
    for (int run = 0; run < runs; ++run) {
      const Clock::time_point began = Clock::now();
      size = 0;
      for (std::size_t i = 0; i < lengths.size(); ++i)
        size += step(i, std::span(coded).subspan(size));
      best = std::min<Seconds>(best, Clock::now() - began);
    }
    return static_cast<double>(plain.size()) / best.count();
  };

  codec::Compressor compressor;
  const double compress_whole = speed_of([&](std::size_t i, std::span<char> to) {
    auto result = compressor.compress(chunk_of(plain, i));
    if (result.empty()) result = chunk_of(plain, i);
    copy_bytes(result, to);
    return lengths[i] = result.size();
  });
  const auto decode = [&](std::span<const char> from, std::span<char> to) {
    if (from.size() == to.size()) {
      copy_bytes(from, to);
    } else if (!compressor.decompress(from, to)) {
      fail_at(ErrorCode::corrupt, path, "a chunk does not decode", "");
    }
    return from.size();
  };
  // As in a transfer, each result takes the place of the one before.
  const double compress = speed_of([&](std::size_t i, std::span<char> /*to*/) {
    compressor.compress(chunk_of(plain, i));
    return lengths[i];
  });
  const double decompress = speed_of([&](std::size_t i, std::span<char> from) {
    return decode(from.first(lengths[i]), std::span(back).first(chunk_of(back, i).size()));
  });
  // No codec can be much faster than memory gives it the bytes.
  const double copy = speed_of([&](std::size_t i, std::span<char> /*to*/) {
    copy_bytes(chunk_of(plain, i), back);
    return lengths[i];
  });
  // A transfer decodes what it has just received.
  Seconds in_cache{};
  for (std::size_t i = 0, at = 0; i < lengths.size(); at += lengths[i++]) {
    const auto to = std::span(back).first(chunk_of(back, i).size());
    decode(std::span(coded).subspan(at, lengths[i]), to);
    const Clock::time_point began = Clock::now();
    decode(std::span(coded).subspan(at, lengths[i]), to);
    in_cache += Clock::now() - began;
  }
  const double decompress_whole = speed_of([&](std::size_t i, std::span<char> from) {
    return decode(from.first(lengths[i]), chunk_of(back, i));
  });
  if (plain.empty() || back != plain) fail_at(ErrorCode::corrupt, path, "it has not come back", "");
  fmt::print(R"({{"kernels": "{}", "size": {}, "compress": {}, "decompress": {}, )"
             R"("compress whole": {}, "decompress whole": {}, "decompress in cache": {}, )"
             R"("copy": {}}})"
             "\n",
             codec::fastest_kernels().name,
             static_cast<double>(size) / static_cast<double>(plain.size()), compress, decompress,
             compress_whole, decompress_whole, static_cast<double>(plain.size()) / in_cache.count(),
             copy);
}

}  // namespace weightcast::yardsticks
