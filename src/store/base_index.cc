#include "store/base_index.h"

#include <algorithm>

#include "base/strings.h"

namespace weightcast {
namespace {

// These bound the index's memory. Past them, files are matched by path and offset.
constexpr std::size_t kMostIndexedNames = 100'000;
constexpr std::size_t kMostIndexedTensors = 1'000'000;

}  // namespace

const std::map<std::uint64_t, std::string>& BaseIndex::paths() {
  const std::scoped_lock lock(mutex_);
  if (paths_) return *paths_;
  std::map<std::uint64_t, std::string> found;
  for (auto& [path, size] : base_->list(kMostIndexedNames)) {
    if (is_named_as_safetensors(path)) found.emplace(stable_hash(path), path);
  }
  return paths_.emplace(std::move(found));
}

const std::vector<BaseIndex::Tensor>& BaseIndex::tensors() {
  const auto& files = paths();
  const std::scoped_lock lock(mutex_);
  if (tensors_) return *tensors_;
  std::vector<Tensor> found;
  for (const auto& [hash, path] : files) {
    const auto file = base_->open(path);
    const auto ranges = file ? read_tensor_ranges(*file) : std::nullopt;
    if (!ranges || found.size() + ranges->size() > kMostIndexedTensors) continue;
    for (const auto& [name, offset, length] : *ranges)
      found.push_back({stable_hash(name), &path, offset, length});
  }
  std::ranges::stable_sort(found, {}, &Tensor::name);
  return tensors_.emplace(std::move(found));
}

std::optional<std::vector<BaseSpan>> BaseIndex::match(const std::string& path,
                                                      const ReadableFile& file) {
  const std::scoped_lock lock(matching_);
  const auto wanted = read_tensor_ranges(file);
  if (!wanted) return std::nullopt;
  // Each rank's shard, or each part of a pipeline, may use the same names.
  const auto nearness = [&](const Tensor& tensor) {
    return std::pair(*tensor.path == path, parent_of(*tensor.path) == parent_of(path));
  };
  const std::vector<Tensor>& known = tensors();
  std::vector<BaseSpan> spans;
  for (const auto& [name, offset, length] : *wanted) {
    const auto named = std::ranges::equal_range(known, stable_hash(name), {}, &Tensor::name);
    if (named.empty()) continue;
    const Tensor& old = *std::ranges::max_element(named, {}, nearness);
    spans.push_back({offset, std::min(length, old.length),
                     *old.path == path ? BaseSpan::kSamePath : stable_hash(*old.path), old.offset});
  }
  // A header is like the old one only if nothing has moved.
  if (!spans.empty() && spans.front().file == BaseSpan::kSamePath &&
      spans.front().from == spans.front().offset)
    spans.insert(spans.begin(), {.length = wanted->front().offset});
  return spans;
}

std::unique_ptr<ReadableFile> BaseIndex::open(const std::string& new_path, std::uint64_t file) {
  if (file == BaseSpan::kSamePath) return base_->open(new_path);
  const auto found = paths().find(file);
  return found == paths().end() ? nullptr : base_->open(found->second);
}

}  // namespace weightcast
