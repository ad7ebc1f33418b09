#pragma once

#include "core/layout.h"
#include "wire/live_messages.h"

namespace weightcast {

// The same in every version, so that a chunk keeps its block.
inline constexpr std::uint32_t kLiveChunkBytes = 256 << 10;

// Of a tensor with this type and shape. Throws Failure (usage) if there can be none.
std::uint64_t tensor_bytes(const std::string& name, const std::string& dtype,
                           const std::vector<std::uint64_t>& shape);

// The path under which the engine moves an item. It is a hash, so a name is never a path.
std::string path_of_item(const TableItem& item);

// What a version consists of, and how the engine sees that: one file for each item that is not
// tied. Immutable, so any thread may read it.
class TensorTable {
 public:
  // Throws Failure (protocol or limit) unless the items, which may be anything, make sense.
  TensorTable(std::vector<TableItem> given, const Digest& name);

  // Of a tied item, those of the one that it is tied to.
  [[nodiscard]] EntryId entry_of(std::size_t item) const { return entries_[item]; }

  const std::vector<TableItem> items;
  const Digest digest;
  const Layout layout;

 private:
  std::vector<EntryId> entries_;  // by item
};

// The tensors that a subscriber takes.
class TensorSelection {
 public:
  // All if there are no `globs`.
  explicit TensorSelection(std::vector<std::string> globs = {});

  // 0 for all.
  [[nodiscard]] std::uint64_t id() const;
  [[nodiscard]] bool has(const TableItem& item) const;

  // Where each entry lies in one stretch of memory that has only the selected ones.
  struct Offsets {
    std::vector<std::optional<std::uint64_t>> by_entry;
    std::uint64_t size = 0;
  };
  [[nodiscard]] Offsets place(const TensorTable& table) const;

 private:
  std::vector<std::string> globs_;
};

}  // namespace weightcast
