#include "user_command.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace weightcast::cli {
namespace {

constexpr Seconds kTimeToTerminate{5};

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// It shares our terminal and process group, and does not outlive us.
pid_t start_command(std::vector<std::string> words, const Variables& added) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : added) variables.push_back(fmt::format("{}={}", name, value));
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!added.contains({*variable, std::strcspn(*variable, "=")}))
      variables.emplace_back(*variable);
  }
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  const std::string complaint = fmt::format(
      "weightcast: error: {}: cannot run this command; check its name, its mode and PATH\n",
      printable(words.front()));

  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0)
    throw std::system_error(errno, std::generic_category(), "cannot start the command");
  if (child > 0) return child;
  // Other threads' locks are frozen in this copy, so nothing may allocate from here on.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(kCannotRun);
  std::ignore = std::signal(SIGPIPE, SIG_DFL);
  std::ignore = std::signal(SIGXFSZ, SIG_DFL);
  ::execvpe(arguments.front(), arguments.data(), environment.data());
  const int status = errno == ENOENT ? kNotFound : kCannotRun;
  std::ignore = ::write(STDERR_FILENO, complaint.data(), complaint.size());
  ::_exit(status);
}

// Empty if it still runs after `limit`.
std::optional<int> wait_for_command(pid_t child, const Cancellation& interruption,
                                    std::optional<Seconds> limit) {
  constexpr useconds_t kPollMicroseconds = 10'000;
  const auto since = std::chrono::steady_clock::now();
  int status = 0;
  for (bool passed_on = false; ::waitpid(child, &status, WNOHANG) != child;) {
    if (limit && std::chrono::steady_clock::now() - since >= *limit) return std::nullopt;
    const Cancellation::Request request = interruption.request();
    // A terminal sends its Ctrl-C to the command itself.
    const bool has_heard =
        request == Cancellation::Request::cancel && ::tcgetpgrp(STDIN_FILENO) == ::getpgrp();
    if (request != Cancellation::Request::none && !has_heard && !std::exchange(passed_on, true))
      ::kill(child, request == Cancellation::Request::cancel ? SIGINT : SIGTERM);
    ::usleep(kPollMicroseconds);
  }
  return WIFSIGNALED(status) ? kKilledBy + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

int run_command(const std::vector<std::string>& words, const Variables& added,
                std::optional<Seconds> limit, const Cancellation& interruption, Console& console) {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the status would be lost
  const pid_t child = start_command(words, added);
  if (const auto status = wait_for_command(child, interruption, limit)) return *status;
  console.say(fmt::format("error: {} has not finished in time, and is ended; raise --timeout",
                          printable(words.front())));
  for (const int signal : {SIGTERM, SIGKILL}) {
    ::kill(child, signal);
    if (wait_for_command(child, interruption, kTimeToTerminate)) break;
  }
  return kTimedOut;
}

}  // namespace weightcast::cli
