#include "net/child.h"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/exhaustion.h"
#include "base/fail.h"
#include "base/strings.h"
#include "net/socket.h"

namespace weightcast {
namespace {

constexpr std::size_t kOutputKept = 1024;
constexpr int kMostReadsAtEnd = 64;  // more than a socket holds

pid_t spawn(std::vector<std::string> command, int input, int output, int errors) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  // With no terminal, a remote shell that wants to ask something fails instead of waiting.
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  pid_t pid = 0;
  const int number =
      ::posix_spawnp(&pid, arguments.front(), &actions, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (number == EAGAIN) throw Failure(no_thread_error());
  if (number != 0) fail_system(ErrorCode::usage, number, "run this program", command.front());
  return pid;
}

}  // namespace

Child::Child(const std::vector<std::string>& command, const Fd& output, const Fd& input) {
  auto [ours, theirs] = make_socket_pair();
  pid_ = spawn(command, (input ? input : theirs).get(), (output ? output : theirs).get(),
               theirs.get());
  socket_ = std::move(ours);
}

Child::~Child() {
  if (ending_) return;
  ::kill(-pid_, SIGKILL);
  // Not a blocking wait: a process that is stuck in a dead mount does not die.
  for (int tries = 0; tries < 200 && ::waitpid(pid_, nullptr, WNOHANG) == 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Child::write(std::string_view text) {
  if (ending_) return;
  unsent_ += text;
  poll();
}

void Child::close_input() { ::shutdown(socket_.get(), SHUT_WR); }

std::optional<std::string> Child::poll() {
  if (ending_) return ending_;
  if (!unsent_.empty()) {
    const ssize_t sent =
        ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) unsent_.erase(0, static_cast<std::size_t>(sent));
  }
  int status = 0;
  const pid_t reaped = ::waitpid(pid_, &status, WNOHANG);

  std::array<char, 16 << 10> piece{};
  // Once it has ended there will be no later call, and its last words come last.
  for (int reads = reaped == 0 ? 1 : kMostReadsAtEnd; reads > 0; --reads) {
    const ssize_t got = ::recv(socket_.get(), piece.data(), piece.size(), MSG_DONTWAIT);
    if (got <= 0) break;
    output_.append(piece.data(), static_cast<std::size_t>(got));
    output_.erase(0, output_.size() - std::min(output_.size(), kOutputKept));
  }

  if (reaped < 0) {
    ending_ = "it ended";  // and the host program, which ignores SIGCHLD, has lost the status
  } else if (reaped > 0) {
    ending_ = WIFSIGNALED(status) ? fmt::format("it was killed by signal {}", WTERMSIG(status))
                                  : fmt::format("it ended with status {}", WEXITSTATUS(status));
  }
  return ending_;
}

std::string Child::last_words() const {
  std::string words;
  for (const std::string_view line : split(output_, '\n')) {
    if (trim(line).empty()) continue;
    if (!words.empty()) words += " / ";
    words += trim(line);
  }
  return words;
}

}  // namespace weightcast
