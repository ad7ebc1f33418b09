#include "launch/remote_program.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/digest.h"
#include "base/fail.h"
#include "base/system.h"
#include "launch/shell_words.h"
#include "weightcast/weightcast.h"

namespace weightcast {
namespace {

constexpr std::size_t kLargestProgram = std::size_t{1} << 30;

std::string path_of(const Fd& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

// The user's login shell may be any, so it is asked only to run sh, on one line. The script finds
// the copy's folder in $d, and its arguments from $0 on. It prints our phrases in parts, so that a
// remote shell which echoes its command does not print them too.
std::string in_sh(std::string_view script, std::initializer_list<std::string_view> arguments) {
  std::string command =
      "exec sh -c " + quote_word(fmt::format(
                          "d=${{XDG_CACHE_HOME:-$HOME/.cache}}/weightcast/programs; {}", script));
  for (const std::string_view argument : arguments) command += " " + quote_word(argument);
  return command;
}

}  // namespace

RemoteProgram::RemoteProgram(std::string program) : program_(std::move(program)) {
  if (program_.find('/') != std::string::npos)
    file_.reset(::open(program_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) return;
  const std::string bytes =
      read_small_file(path_of(file_), kLargestProgram, ErrorCode::usage, "the program");
  name_ = fmt::format("{}-{:016x}", version(), digest_of(bytes).low);
  size_ = bytes.size();
}

std::string RemoteProgram::run_command(Release release) const {
  constexpr std::string_view kScript =
      R"sh(for p in "$d/$2" "$0" weightcast; do )sh"
      R"sh(case $("$p" --version 2>/dev/null </dev/null) in "$1"*) exec "$p" member;; esac; done; )sh"
      R"sh(echo "weightcast is" "not installed" >&2; exit 127)sh";
  const std::string says =
      release == Release::ours ? fmt::format("weightcast {} ", version()) : "weightcast ";
  return in_sh(kScript, {program_, says, name_});
}

// Hosts that share a home all write there at once, so each renames a file of its own.
std::string RemoteProgram::copy_command() const {
  constexpr std::string_view kScript =
      R"sh(set -e; umask 077; mkdir -p "$d"; t=$(mktemp "$d/.XXXXXXXX"); trap 'rm -f "$t"' EXIT; )sh"
      R"sh(trap 'exit 1' HUP INT PIPE TERM; cat >"$t"; )sh"
      R"sh([ $(wc -c <"$t") -eq "$2" ] || { echo "the copy was cut short" >&2; exit 1; }; )sh"
      R"sh(chmod 700 "$t"; sync "$t"; "$t" --version >/dev/null; mv -f "$t" "$d/$1"; echo "weightcast is" copied >&2)sh";
  return in_sh(kScript, {"sh", name_, std::to_string(size_)});
}

Fd RemoteProgram::open() const {
  // Anew, since each reader needs an offset of its own.
  Fd file(::open(path_of(file_).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_system(ErrorCode::usage, errno, "read the program", program_);
  return file;
}

}  // namespace weightcast
