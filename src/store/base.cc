#include "store/base.h"

#include <algorithm>
#include <optional>

namespace weightcast {
namespace {

constexpr std::size_t kNamesToChooseFrom = 1024;
constexpr std::size_t kFilesInSample = 8;

// Enough weights that some have changed in any step of training.
std::optional<Digest> sample_file(const Base& base, const std::string& path) {
  constexpr std::uint64_t kSpots = 8;
  constexpr std::uint64_t kSpotBytes = 4096;
  const auto file = base.open(path);
  if (!file) return std::nullopt;
  Digest digest{.low = file->size()};
  std::vector<char> spot(std::min(kSpotBytes, file->size()));
  for (std::uint64_t i = 1; i <= kSpots; ++i) {
    if (!file->read((file->size() - spot.size()) / kSpots * i, spot)) return std::nullopt;
    digest = chain(digest, digest_of(spot));
  }
  return digest;
}

}  // namespace

BaseSample sample_of(const Base& base) {
  std::vector<Base::Listed> files = base.list(kNamesToChooseFrom);
  std::ranges::stable_sort(files, std::greater<>(), &Base::Listed::size);
  BaseSample sample;
  for (const auto& [path, size] : files) {
    if (size == 0 || sample.files.size() == kFilesInSample) break;
    if (const auto digest = sample_file(base, path)) sample.files.push_back({path, *digest});
  }
  return sample;
}

bool has_sample(const Base& base, const BaseSample& sample) {
  return !sample.files.empty() && sample.files.size() <= kFilesInSample &&
         std::ranges::all_of(sample.files, [&](const BaseSample::File& file) {
           return sample_file(base, file.path) == file.digest;
         });
}

}  // namespace weightcast
