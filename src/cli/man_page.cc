#include <fmt/format.h>
#include <fmt/ranges.h>

#include "environment_help.h"
#include "help_text.h"
#include "shell_support.h"
#include "weightcast/text.h"

namespace weightcast::cli {
namespace {

// Flags and quotes have to stay ASCII, so that they can be pasted into a shell.
std::string for_roff(std::string text) {
  for (const auto& [plain, escaped] :
       {std::pair{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"~", "\\(ti"}, {"\n.", "\n\\&."}})
    text = CLI::detail::find_and_replace(text, plain, escaped);
  return text;
}

std::string verbatim(const std::string& text) {
  return text.empty() ? ""
                      : fmt::format(".PP\n.nf\n{}\n.fi\n", for_roff(CLI::detail::trim_copy(text)));
}

std::string man_section(const CLI::App& command) {
  std::string text = fmt::format(".SS weightcast {}\n{}.\n", for_roff(command.get_name()),
                                 for_roff(command.get_description()));
  for (const CLI::Option* option : command.get_options()) {
    if (option == command.get_help_ptr()) continue;
    const std::string names = option->get_positional()
                                  ? option->get_name()
                                  : fmt::format("{}", fmt::join(spellings(*option), ", "));
    text += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", for_roff(names),
                        takes_value(*option) ? for_roff(option->get_type_name()) : "",
                        for_roff(option->get_description()));
  }
  return text + verbatim(CLI::detail::find_and_replace(command.get_footer(), kTransferNotes, ""));
}

std::string man_environment() {
  std::string text;
  for (const VariableGroup& group : environment_help()) {
    text += fmt::format(".SS {}\n", for_roff(group.heading));
    for (const VariableRow& row : group.rows)
      text += fmt::format(".TP\n.B {}\n{}\n", fmt::join(row.names, ", "), for_roff(row.meaning));
  }
  return text;
}

}  // namespace

std::string man_page(const CLI::App& program) {
  std::string commands;
  for (const CLI::App* command : listed_commands(program)) commands += man_section(*command);
  return fmt::format(R"(.TH WEIGHTCAST 1 "" "weightcast {}" "User Commands"
.SH NAME
weightcast \- put model weights, checkpoints and data sets on every node of a cluster
.SH SYNOPSIS
.B weightcast
.I COMMAND
.RI [ OPTION ]...\&
.RI [ PATH ]...
.SH DESCRIPTION
Every node receives, verifies, writes and serves at once.
A file appears whole or not at all, nothing waits for ever,
and running a command again moves only what is missing.
{}{}.SH COMMANDS
{}.SH ENVIRONMENT
{}.SH SEE ALSO
The manual, in \fIshare/doc/weightcast\fR below the installation's prefix, or in the source's \fIdocs\fR.
)",
                     version(), verbatim(program.get_footer()), verbatim(kTransferNotes), commands,
                     man_environment());
}

}  // namespace weightcast::cli
