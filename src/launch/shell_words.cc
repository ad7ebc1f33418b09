#include "launch/shell_words.h"

#include <fmt/core.h>

#include "base/fail.h"

namespace weightcast {

std::vector<std::string> split_words(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    const char next = i + 1 < command.size() ? command[i + 1] : '\0';
    if (c == '\\' && next != 0 && (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
      words.back() += command[++i];
    } else if (quote == 0 && (c == '\'' || c == '"')) {
      quote = c;
    } else if (c == quote) {
      quote = 0;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) {
    fail(ErrorCode::usage, fmt::format("a quote is left open in '{}'", command), "close it");
  }
  return words;
}

std::string quote_word(std::string_view word) {
  std::string quoted = "'";
  for (const char c : word) {
    // Between single quotes, fish still acts on a backslash and csh on '!'.
    if (c == '\'' || c == '\\' || c == '!') {
      quoted += fmt::format("'\\{}'", c);
    } else {
      quoted += c;
    }
  }
  return quoted + "'";
}

}  // namespace weightcast
