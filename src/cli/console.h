#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

// Standard error: one live progress line on a terminal, an occasional plain one in a log, and
// messages that do not collide with either.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { clear(); }

  // `text` must be safe to print.
  void say(std::string_view text);
  void show(const Progress& progress);
  void clear();

 private:
  [[nodiscard]] double recent_rate() const;

  bool is_terminal_;
  bool showing_ = false;
  Seconds last_logged_{};
  std::deque<Progress> recent_;
};

// "5.6 s", "2 min 05 s", "1 h 12 min".
std::string format_duration(Seconds time);

}  // namespace weightcast::cli
