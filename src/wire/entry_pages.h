// A list of entries, cut into pages that each fit a message. Within a page an entry is written as
// its difference from the one before, which brings a typical file down to about a dozen bytes.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/manifest.h"

namespace weightcast {

std::vector<std::string> pack_entries(const std::vector<Entry>& entries);

// Throws Failure (protocol). Whether the entries are safe is for Manifest to say.
void unpack_entries(std::string_view page, const std::function<void(Entry)>& take);

}  // namespace weightcast
