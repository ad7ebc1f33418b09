#pragma once

#include "live/tensor_table.h"
#include "weightcast/tensors.h"

namespace weightcast {

// With the selected items, all of them as changed, and no `memory`.
Update make_update(const VersionInfo& info, const TensorTable& table,
                   const TensorSelection& selection,
                   const std::function<std::span<const char>(EntryId)>& bytes_of);

}  // namespace weightcast
