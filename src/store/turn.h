#pragma once

#include <memory>
#include <optional>

#include "base/clock.h"
#include "store/staging_area.h"

namespace weightcast {

// Keeps two jobs from interleaving their renames, without a lock that could outlive its holder.
// Each announces itself and then looks for the other; if both see one, both step back.
class Turn {
 public:
  // Blocks, and throws Failure if another job keeps its turn for longer than `patience`.
  Turn(const std::shared_ptr<const Directory>& destination, AreaName name, Seconds patience,
       Activity& activity);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  Activity& activity_;
  std::optional<StagingArea> marker_;
};

}  // namespace weightcast
