// Small string helpers. The public ones are in weightcast/text.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weightcast {

std::string_view trim(std::string_view text);
// A text file that is UTF-8, or UTF-16 with a byte order mark.
std::string to_utf8(std::string_view saved);
// The same with LF line ends, ordinary spaces and no such mark, whatever editor has saved it.
std::string to_plain_text(std::string_view saved);
std::string lower_case(std::string_view text);
// Keeps empty pieces. The views point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
// Digits only, and all of the text.
std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base = 10);

std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view text);

// "a, b, c and 5 more".
std::string list_some(const std::vector<std::string>& items);

// Joins with one slash. An empty side gives the other.
std::string join_path(std::string_view directory, std::string_view name);
// "/" stays.
std::string_view without_trailing_slashes(std::string_view path);
// "a/b" of "a/b/c", "" of "a", and "/" of "/a".
std::string_view parent_of(std::string_view path);
std::string_view name_of(std::string_view path);
// What remains of `path` below `directory` ("" if they are equal), going by the text alone.
std::optional<std::string_view> path_below(std::string_view directory, std::string_view path);

}  // namespace weightcast
