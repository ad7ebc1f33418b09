#include <fmt/format.h>
#include <fmt/ranges.h>

#include "shell_support.h"

namespace weightcast::cli {
namespace {

// Both go by how --help shows the value. The choices are separated by spaces.
std::string choices_of(const CLI::Option& option) {
  const std::string kind = option.get_type_name();
  return kind.find('|') == std::string::npos ? "" : CLI::detail::find_and_replace(kind, "|", " ");
}

bool takes_path(const CLI::Option& option) {
  const std::string kind = option.get_type_name();
  return kind == "FILE" || kind == "DIR" || kind == "PATH";
}

std::string bash_cases(const CLI::App& command) {
  std::string cases;
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& flag : spellings(*option)) {
      flags.push_back(flag);
      if (!takes_value(*option) || takes_path(*option)) continue;
      cases += fmt::format("    '{} {}') choices='{}'; compopt +o default ;;\n", command.get_name(),
                           flag, choices_of(*option));
    }
  }
  return cases + fmt::format("    '{} '*) [[ $word == -* ]] && choices='{}' ;;\n",
                             command.get_name(), fmt::join(flags, " "));
}

// For the inside of single quotes, in a specification of _arguments.
std::string for_zsh(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '[' || c == ']' || c == ':') escaped += '\\';
    escaped += c == '\'' ? "'\\''" : std::string(1, c);
  }
  return escaped;
}

std::string zsh_case(const CLI::App& command) {
  std::string text = fmt::format("  {}) _arguments -S", command.get_name());
  for (const CLI::Option* option : command.get_options()) {
    std::string value;
    if (takes_value(*option)) {
      const std::string choices = choices_of(*option);
      value = fmt::format(":{}:{}", for_zsh(option->get_type_name()),
                          takes_path(*option) ? "_files" : "(" + choices + ")");
    }
    for (const std::string& flag : spellings(*option)) {
      text +=
          fmt::format(" \\\n    '*{}{}[{}]{}'", flag, value.empty() || flag.size() == 2 ? "" : "=",
                      for_zsh(option->get_description()), value);
    }
  }
  return text + " \\\n    '*:path:_files' ;;\n";
}

}  // namespace

std::string bash_completion(const CLI::App& program) {
  std::string names;
  std::string cases;
  for (const CLI::App* command : listed_commands(program)) {
    names += command->get_name() + " ";
    cases += bash_cases(*command);
  }
  return fmt::format(R"sh(_weightcast() {{
  local word=$2 before=$3 choices=
  [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD - 2]}}
  if ((COMP_CWORD == 1)); then
    choices='{}--help --version'
  else
    case "${{COMP_WORDS[1]}} $before" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}}
complete -o default -F _weightcast weightcast
)sh",
                     names, cases);
}

std::string zsh_completion(const CLI::App& program) {
  std::string names;
  std::string cases;
  for (const CLI::App* command : listed_commands(program)) {
    names += fmt::format("    '{}:{}'\n", command->get_name(), for_zsh(command->get_description()));
    cases += zsh_case(*command);
  }
  return fmt::format(R"sh(#compdef weightcast
if ((CURRENT == 2)); then
  local -a subcommands=(
{}  )
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)sh",
                     names, cases);
}

}  // namespace weightcast::cli
