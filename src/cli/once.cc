#include "once.h"

#include <fmt/core.h>

#include "user_command.h"

namespace weightcast::cli {

int run_once_per_node(const OnceCommand& command, const Cancellation& interruption,
                      Console& console) {
  const auto since = std::chrono::steady_clock::now();
  GroupOptions group = command.group;
  std::optional<Seconds> left = command.timeout;
  if (left) group.join_timeout = std::min(group.join_timeout, *left);
  FirstRank turn = FirstRank::enter(group, FirstRank::Scope::node, interruption);
  if (turn.is_first()) {
    if (left) *left -= std::chrono::steady_clock::now() - since;
    const int status =
        run_command(command.words, {{kAloneVariable, "1"}}, left, interruption, console);
    try {
      turn.leave(status);
    } catch (const Failure& failure) {
      console.say(fmt::format("warning: {}", failure.what()));
    }
    return status;
  }
  if (turn.status() != 0) {
    console.say(fmt::format("error: {} ended with status {} on this node's first rank",
                            printable(command.words.front()), turn.status()));
  }
  return turn.status();
}

}  // namespace weightcast::cli
