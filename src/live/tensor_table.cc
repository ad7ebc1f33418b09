#include "live/tensor_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.h"
#include "core/limits.h"
#include "store/safetensors.h"

namespace weightcast {
namespace {

struct Dtype {
  std::string_view name;
  unsigned bits = 0;
};

constexpr auto kDtypes = std::to_array<Dtype>(
    {{"BOOL", 8},        {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},
     {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
     {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
     {"I32", 32},        {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64},
     {"I64", 64},        {"U64", 64}});

Layout layout_of(const std::vector<TableItem>& items) {
  std::vector<Entry> entries;
  std::set<std::pair<bool, std::string_view>> names;
  for (std::size_t at = 0; at < items.size(); ++at) {
    const TableItem& item = items[at];
    const bool is_tensor = !item.dtype.empty();
    if (!names.emplace(is_tensor, item.name).second ||
        (is_tensor && item.size != tensor_bytes(item.name, item.dtype, item.shape)) ||
        (item.tied_to && (*item.tied_to >= at || items[*item.tied_to].tied_to ||
                          items[*item.tied_to].size != item.size)))
      fail_protocol("the list of tensors contradicts itself");
    if (!item.tied_to) entries.push_back({.path = path_of_item(item), .size = item.size});
  }
  std::ranges::sort(entries, path_less, &Entry::path);
  Manifest manifest;
  for (Entry& entry : entries) manifest.append(std::move(entry));
  return {std::move(manifest), {kLiveChunkBytes, kLiveChunkBytes}};
}

}  // namespace

std::uint64_t tensor_bytes(const std::string& name, const std::string& dtype,
                           const std::vector<std::uint64_t>& shape) {
  const auto* const type = std::ranges::find(kDtypes, dtype, &Dtype::name);
  if (type == kDtypes.end()) {
    fail(ErrorCode::usage, fmt::format("the tensor '{}' has the unknown type '{}'", name, dtype),
         "give a type as safetensors names it, such as BF16 or F32");
  }
  if (std::ranges::count(shape, 0U) > 0) return 0;
  std::uint64_t bits = type->bits;
  bool overflows = false;
  for (const std::uint64_t extent : shape) overflows |= __builtin_mul_overflow(bits, extent, &bits);
  if (overflows || bits % 8 != 0 || bits / 8 > limits::kTotalBytes) {
    fail(ErrorCode::usage,
         fmt::format("the tensor '{}' cannot have the type {} and the shape [{}]", name, dtype,
                     fmt::join(shape, ", ")),
         "give a shape that fills whole bytes, and fits in memory");
  }
  return bits / 8;
}

std::string path_of_item(const TableItem& item) {
  const Digest hash = digest_of(item.name);
  // Deltas match the tensors inside such a file by their names.
  const bool is_container = item.dtype.empty() && is_named_as_safetensors(item.name);
  return fmt::format("{}{:016x}{:016x}{}", item.dtype.empty() ? 'f' : 't', hash.high, hash.low,
                     is_container ? ".safetensors" : "");
}

TensorTable::TensorTable(std::vector<TableItem> given, const Digest& name)
    : items(std::move(given)), digest(name), layout(layout_of(items)) {
  for (const TableItem& item : items) {
    entries_.push_back(item.tied_to ? entries_[*item.tied_to]
                                    : layout.manifest().find(path_of_item(item)).value_or(0));
  }
}

TensorSelection::TensorSelection(std::vector<std::string> globs) : globs_(std::move(globs)) {
  std::ranges::sort(globs_);
}

std::uint64_t TensorSelection::id() const {
  Digest all;
  for (const std::string& glob : globs_) all = chain(all, digest_of(glob));
  return all.low;
}

bool TensorSelection::has(const TableItem& item) const {
  return globs_.empty() ||
         (!item.dtype.empty() && std::ranges::any_of(globs_, [&](const auto& glob) {
           return glob == item.name || ::fnmatch(glob.c_str(), item.name.c_str(), 0) == 0;
         }));
}

TensorSelection::Offsets TensorSelection::place(const TensorTable& table) const {
  constexpr std::uint64_t kAlignment = 64;
  Offsets offsets;
  offsets.by_entry.resize(table.layout.manifest().size());
  for (std::size_t item = 0; item < table.items.size(); ++item) {
    auto& offset = offsets.by_entry[table.entry_of(item)];
    if (offset || !has(table.items[item])) continue;
    offset = offsets.size;
    offsets.size += (table.items[item].size + kAlignment - 1) / kAlignment * kAlignment;
  }
  return offsets;
}

}  // namespace weightcast
