#include "engine/pubsub/update.h"

namespace weightcast {

Update make_update(const VersionInfo& info, const TensorTable& table,
                   const TensorSelection& selection,
                   const std::function<std::span<const char>(EntryId)>& bytes_of) {
  Update update{.version = info.number};
  for (const auto& [key, value] : info.metadata) update.metadata[key] = value;
  for (std::size_t at = 0; at < table.items.size(); ++at) {
    const TableItem& item = table.items[at];
    if (!selection.has(item)) continue;
    const auto bytes = std::as_bytes(bytes_of(table.entry_of(at)));
    if (!item.dtype.empty()) {
      update.tensors.push_back({item.name, item.dtype, item.shape, bytes});
      update.changed.push_back(item.name);
    }
    if (item.file.empty() || selection.id() != 0) continue;
    if (update.files.empty() || update.files.back().path != item.file)
      update.files.push_back({item.file, item.mode, item.target});
    update.files.back().parts.push_back(bytes);
  }
  return update;
}

}  // namespace weightcast
