#include "slips.h"

#include <fmt/core.h>

#include <filesystem>
#include <map>

#include "section.h"

namespace weightcast::cli {
namespace {

struct PathWord {
  std::string text;
  std::string option;  // the repeatable option that it follows directly, if any
  std::string value;   // of that option
};

std::vector<PathWord> path_words(const CLI::App& command) {
  std::vector<PathWord> words;
  std::map<const CLI::Option*, std::size_t> seen;
  std::string option;
  std::string value;
  for (const CLI::Option* item : command.parse_order()) {
    const std::size_t index = seen[item]++;
    const std::string text = index < item->results().size() ? item->results()[index] : "";
    if (item->get_positional()) {
      words.push_back({text.substr(0, text.find('\0')), std::exchange(option, {}), value});
    } else {
      const bool repeats = item->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll &&
                           item->get_expected_min() > 0;
      option = repeats ? item->get_name() : "";
      value = text;
    }
  }
  return words;
}

bool is_there(const std::string& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

bool has_scheme(const PathWord& word) { return word.text.find("://") != std::string::npos; }

// Whether the word would make sense as one more value of its option.
bool may_be_value(const PathWord& word, const Transfer& transfer) {
  if (word.option == "--reuse" || word.option == "--hostfile") return true;
  if (word.text.starts_with("./")) return word.value.starts_with("./");
  if (word.text.starts_with("../") || word.text == ".") return false;
  if (word.option != "--include" && word.option != "--exclude")
    return word.text.find('/') == std::string::npos;
  // A pattern that starts with a slash names something at the top of the source.
  return !word.text.starts_with('/') || transfer.operation == Operation::pull ||
         is_there((word.text == transfer.source ? transfer.destination : transfer.source) +
                  word.text);
}

bool is_stray(const std::vector<PathWord>& words, std::size_t index, const Transfer& transfer) {
  const PathWord& word = words[index];
  if (word.option.empty() || has_scheme(word) || !may_be_value(word, transfer)) return false;
  const bool is_relative = !word.text.starts_with('/');
  const bool is_pattern = word.option == "--include" || word.option == "--exclude";
  if (is_pattern && word.text.find_first_of("*?") != std::string::npos) return true;
  if (transfer.operation != Operation::pull)
    return words.size() > 1 && transfer.options.delete_extra;
  // Without the word, the pull would still have a source and a destination.
  if (words.size() < (transfer.options.hf_cache ? 2U : 3U)) return false;
  if (index == 0) return is_relative && std::ranges::any_of(words, has_scheme);
  if (index + 1 == words.size() && !transfer.options.hf_cache && has_scheme(words[index - 1]))
    return false;
  return transfer.options.delete_extra || (is_relative && word.option != "--reuse");
}

}  // namespace

void refuse_stray_values(const CLI::App& command, const Transfer& transfer) {
  const std::vector<PathWord> words = path_words(command);
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (!is_stray(words, index, transfer)) continue;
    const auto& [text, option, value] = words[index];
    refuse(fmt::format("'{}' may be a second value of {}, or a path", text, option),
           fmt::format("write {} before each value, and the paths before the options", option));
  }
}

void drop_value_of_request_payer(std::vector<std::string>& words) {
  std::ranges::replace(words, std::string("--request-payer=requester"),
                       std::string("--request-payer"));
  const auto flag = std::ranges::find(words, "--request-payer");
  if (std::distance(flag, words.end()) > 1 && flag[1] == "requester") words.erase(flag + 1);
}

std::string advice_on(const CLI::App& app, const CLI::ParseError& error) {
  const auto chosen = app.get_subcommands();
  if (chosen.empty()) {
    return "start with a command: 'pull SOURCE DST' downloads, and 'broadcast SRC [DST]' copies "
           "from one node to the others; see 'weightcast --help'";
  }
  const CLI::App& command = *chosen.front();
  std::string help = fmt::format("see 'weightcast {} --help'", command.get_name());
  const std::vector<std::string> extras = command.remaining();
  if (dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr || extras.empty() ||
      extras.front().starts_with('-') || command.get_option_no_throw("SRC") == nullptr) {
    return help;
  }
  return "give one SRC and at most one DST, one value to each option, and quotes around a "
         "pattern; " +
         help;
}

}  // namespace weightcast::cli
