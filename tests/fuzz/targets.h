// One function for each family of our parsers. libFuzzer searches them (`make fuzz`), and the unit
// tests replay the inputs that are kept in inputs/NAME.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace weightcast {

// A target swallows each Failure, since that is how a parser refuses. Anything else that it throws
// is a fault, and so is a result that breaks the parser's promise.
using FuzzTarget = void (*)(std::string_view input);

const std::map<std::string, FuzzTarget, std::less<>>& fuzz_targets();

}  // namespace weightcast
