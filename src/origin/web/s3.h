#pragma once

#include "origin/origin.h"

namespace weightcast {

// `name` is s3://BUCKET/PREFIX: the objects below PREFIX/, or else the one object PREFIX. Throws
// Failure (usage).
std::shared_ptr<Origin> make_s3_origin(const std::string& name);

}  // namespace weightcast
