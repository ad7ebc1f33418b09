// What a member that writes does to its destination, before the Exchange and after.
#pragma once

#include "engine/exchange/depot.h"
#include "engine/preparation.h"

namespace weightcast {

// `catalog` is null except in a pull. Throws Failure (protocol).
Policy policy_for(const msg::Start& start, const Depot& depot, const Preparation::Result& prepared,
                  const Catalog* catalog, PlaceSet reached, Seconds patience);

// After publishing. It blocks, and throws if the link cannot be made. Returns why an old staging
// area could not be removed.
std::optional<Error> link_and_tidy(const Assembler& assembler, const LinkOrder& link,
                                   Activity& activity);

}  // namespace weightcast
