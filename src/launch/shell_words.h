#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weightcast {

// Splits as a shell does at spaces, quotes and backslashes, and expands nothing. Throws Failure
// (usage) on an open quote.
std::vector<std::string> split_words(std::string_view command);

// One word that any shell takes literally.
std::string quote_word(std::string_view word);

}  // namespace weightcast
