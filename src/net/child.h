#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/pinned.h"

namespace weightcast {

// A process that we started, with one socket as its input and output. No call blocks. It has a
// process group of its own, so Ctrl-C reaches us first and we stop it in good order.
class Child : Pinned {
 public:
  // Throws Failure (usage) if the program cannot be run. `output` and `input` take the socket's
  // place as those. Its errors always go to the socket.
  explicit Child(const std::vector<std::string>& command, const Fd& output = {},
                 const Fd& input = {});
  // Kills it if it is still running.
  ~Child();

  void write(std::string_view text);
  void close_input();

  // Moves pending input and output along. Once the process has ended, says how.
  std::optional<std::string> poll();
  // The end of what it printed, on one line.
  [[nodiscard]] std::string last_words() const;

 private:
  pid_t pid_ = 0;
  Fd socket_;
  std::string unsent_;
  std::string output_;
  std::optional<std::string> ending_;
};

}  // namespace weightcast
