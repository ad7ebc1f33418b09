// Declaring options, and reading their values.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

[[noreturn]] inline void refuse(std::string cause, std::string remedy) {
  throw Failure({.code = ErrorCode::usage, .cause = std::move(cause), .remedy = std::move(remedy)});
}

// CLI11 wants the words backwards. It would read a path such as "[a,b]" as a list, so that gets a
// NUL at its end, which no argument has and Section takes off again.
inline std::vector<std::string> for_cli11(std::vector<std::string> words) {
  for (std::string& word : words) {
    if (word.starts_with('[') && word.ends_with(']')) word += '\0';
  }
  std::ranges::reverse(words);
  return words;
}

// Adds options to one command, under one heading of its help.
class Section {
 public:
  Section(CLI::App& app, std::string heading) : app_(app), heading_(std::move(heading)) {}

  void flag(const std::string& name, bool& value, const std::string& help) const {
    app_.add_flag(name, value, help)->group(heading_);
  }

  // Our own parsers read the text, so that every error has the same form.
  CLI::Option* value(const std::string& name, const std::string& kind, const std::string& help,
                     const std::function<void(const std::string&)>& take) const {
    const auto take_all = [name, take](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        try {
          take(text.substr(0, text.find('\0')));
        } catch (const Failure& failure) {
          Error error = failure.error();
          if (error.path.empty()) error.cause = name + ": " + error.cause;
          throw Failure(error);
        }
      }
      return true;
    };
    return app_.add_option(name, take_all, help)
        ->type_name(kind)
        ->group(heading_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  CLI::Option* values(const std::string& name, const std::string& kind, const std::string& help,
                      const std::function<void(const std::string&)>& take) const {
    return value(name, kind, help, take)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  // Each choice is written as its to_string().
  template <class Enum>
  void choice(const std::string& name, const std::vector<Enum>& choices, const std::string& help,
              Enum& target) const {
    const std::string all =
        CLI::detail::join(choices, [](Enum one) { return to_string(one); }, "|");
    value(name, all, help, [choices, all, &target](const std::string& text) {
      const auto found =
          std::ranges::find_if(choices, [&](Enum one) { return to_string(one) == text; });
      if (found == choices.end())
        refuse(fmt::format("'{}' is not a choice here", text), "give " + all);
      target = *found;
    });
  }

 private:
  CLI::App& app_;
  std::string heading_;
};

inline int parse_count(const std::string& text, int least) {
  int number = 0;
  const std::string_view digits = text;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || number < least) {
    refuse(fmt::format("'{}' is not a whole number from {} up", text, least), "give one");
  }
  return number;
}

inline Seconds parse_seconds(const std::string& text) {
  double number = 0;
  const std::string_view digits = text;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const std::string_view unit(end, digits.end());
  if (error != std::errc() || !(number > 0) ||
      !(unit.empty() || unit == "s" || unit == "m" || unit == "h")) {
    refuse(fmt::format("'{}' is not a time above 0", text), "write it like 30, 1.5s, 10m or 2h");
  }
  if (unit == "m") number *= 60;
  if (unit == "h") number *= 3600;
  return Seconds(number);
}

// An unset shell variable must not quietly turn into a default.
inline std::string not_empty(const std::string& text) {
  if (text.empty()) refuse("the value is an empty string", "give one, or leave it out");
  return text;
}

// These make the functions that take an option's text.
inline auto store_in(std::string& target) {
  return [&target](const std::string& text) { target = not_empty(text); };
}

auto parse_to(auto& target, auto parse) {
  return [&target, parse](const std::string& text) { target = parse(text); };
}

template <class Number>
auto count_to(Number& target, int least) {
  return parse_to(target,
                  [=](const auto& text) { return static_cast<Number>(parse_count(text, least)); });
}

inline auto append_to(std::vector<std::string>& target) {
  return [&target](const std::string& text) { target.push_back(not_empty(text)); };
}

// For a list with commas.
inline auto append_items_to(std::vector<std::string>& target) {
  return [&target](const std::string& text) {
    std::ranges::for_each(CLI::detail::split(not_empty(text), ','), append_to(target));
  };
}

}  // namespace weightcast::cli
