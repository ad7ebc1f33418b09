// Completion, the man page and the manual's reference, written from the options as they are
// declared, so that they cannot fall behind.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace weightcast::cli {

std::string bash_completion(const CLI::App& program);
std::string zsh_completion(const CLI::App& program);
std::string man_page(const CLI::App& program);
// In Markdown.
std::string commands_page(const CLI::App& program);
std::string environment_page();

// Those that --help lists.
inline std::vector<const CLI::App*> listed_commands(const CLI::App& program) {
  return program.get_subcommands(
      [](const CLI::App* command) { return !command->get_group().empty(); });
}

// Such as "-q" and "--quiet". Empty for a positional argument.
inline std::vector<std::string> spellings(const CLI::Option& option) {
  std::vector<std::string> all;
  for (const std::string& name : option.get_snames()) all.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) all.push_back("--" + name);
  return all;
}

inline bool takes_value(const CLI::Option& option) { return option.get_items_expected_max() > 0; }

}  // namespace weightcast::cli
