#include <fmt/format.h>
#include <fmt/ranges.h>

#include "environment_help.h"
#include "help_text.h"
#include "shell_support.h"

namespace weightcast::cli {
namespace {

std::string for_markdown(std::string text) {
  for (const auto& [plain, escaped] : {std::pair{"[", "\\["}, {"|", "\\|"}, {"*", "\\*"}})
    text = CLI::detail::find_and_replace(text, plain, escaped);
  return text;
}

std::string text_block(const std::string& text) {
  return text.empty() ? "" : fmt::format("\n```text\n{}\n```\n", CLI::detail::trim_copy(text));
}

// A bar would end the table's cell, even in a code span.
std::string usage_of(const CLI::Option& option) {
  const std::string kind =
      takes_value(option) ? CLI::detail::find_and_replace(option.get_type_name(), "|", "` or `")
                          : "";
  const std::string names = option.get_positional()
                                ? option.get_name()
                                : fmt::format("{}", fmt::join(spellings(option), "`, `"));
  if (kind.empty()) return fmt::format("`{}`", names);
  return fmt::format("`{}{}{}`", names, option.get_positional() ? "`: `" : " ", kind);
}

std::string markdown_section(const CLI::App& command) {
  std::string text = fmt::format(
      "\n## weightcast {}\n\n{}.\n{}", command.get_name(), command.get_description(),
      text_block(CLI::detail::find_and_replace(command.get_footer(), kTransferNotes, "")));
  for (const std::string& heading : command.get_groups()) {
    const auto options = command.get_options([&](const CLI::Option* option) {
      return option->get_group() == heading && option != command.get_help_ptr();
    });
    if (options.empty()) continue;
    text += fmt::format("\n| {} | Meaning |\n|---|---|\n", heading);
    for (const CLI::Option* option : options)
      text +=
          fmt::format("| {} | {} |\n", usage_of(*option), for_markdown(option->get_description()));
  }
  return text;
}

}  // namespace

std::string commands_page(const CLI::App& program) {
  std::string summaries;
  std::string sections;
  for (const CLI::App* command : listed_commands(program)) {
    summaries += fmt::format("| [`{0}`](#weightcast-{0}) | {1} |\n", command->get_name(),
                             command->get_description());
    sections += markdown_section(*command);
  }
  return fmt::format(R"(# Commands

`weightcast COMMAND --help` and `man weightcast` say the same as this page. [Limits and units](limits.md)
explains how to write sizes, rates and times.

| Command | What it does |
|---|---|
{}
This applies to `broadcast`, `all-gather`, `gather` and `pull`:
{}{})",
                     summaries, text_block(kTransferNotes), sections);
}

std::string environment_page() {
  std::string text = "# Environment variables\n\nA variable that is empty counts as not set.\n";
  for (const VariableGroup& group : environment_help()) {
    text += fmt::format("\n## {}\n\n| Variable | Meaning |\n|---|---|\n", group.heading);
    for (const VariableRow& row : group.rows)
      text +=
          fmt::format("| `{}` | {} |\n", fmt::join(row.names, "`, `"), for_markdown(row.meaning));
  }
  return text;
}

}  // namespace weightcast::cli
