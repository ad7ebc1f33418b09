#pragma once

#include "base/wait_limits.h"
#include "origin/exports.h"
#include "store/base_index.h"

namespace weightcast {

// The exported folder that a caller of `root` has as its base. The caller's name for it may mean
// nothing here, so the folders near `root` are tried against the sample. Failing that, one of the
// same name is taken, since the caller's copy may be damaged. Null if there is none.
std::shared_ptr<BaseIndex> search_base(const std::shared_ptr<const Exports>& exports,
                                       const std::string& root, const BaseSample& sample,
                                       const WaitLimits& wait);

}  // namespace weightcast
