#pragma once

#include "origin/origin.h"

namespace weightcast {

// `name` is s3://BUCKET/PREFIX: the objects below PREFIX/, or else the one object PREFIX. Throws
// Failure (usage). With `pays`, the charges of a bucket whose requester pays are accepted.
std::shared_ptr<Origin> make_s3_origin(const std::string& name, bool pays);

}  // namespace weightcast
