#include "console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <tuple>
#include <utility>

namespace weightcast::cli {
namespace {

constexpr Seconds kLogPeriod{10};
constexpr Seconds kRateWindow{3};
constexpr std::size_t kWidestBar = 30;
constexpr std::string_view kEraseLine = "\r\x1b[K";

// A closed standard error is no reason to fail a transfer.
void put(std::string_view text) { std::ignore = std::fwrite(text.data(), 1, text.size(), stderr); }

bool is_capable_terminal() {
  const char* kind =
      std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): no other thread has started
  return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string describe(const Progress& progress, double fraction, double rate) {
  std::string text =
      fmt::format("{:3.0f}% of {}", std::floor(fraction * 100), format_size(progress.bytes));
  if (progress.bytes_done >= progress.bytes) {
    return text +
           fmt::format(", finishing: {} of {} done", progress.members_complete, progress.members);
  }
  text += fmt::format(", {}/s", format_size(static_cast<std::uint64_t>(rate)));
  if (rate > 0) {
    const Seconds left(static_cast<double>(progress.bytes - progress.bytes_done) / rate);
    text += fmt::format(", {} left", format_duration(left));
  }
  return text + fmt::format(", slowest {} (rank {})", printable(progress.slowest_host),
                            progress.slowest_rank);
}

}  // namespace

std::string format_duration(Seconds time) {
  const double seconds = time.count();
  if (seconds < 59.95) return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 2 : 1);
  const long whole = std::lround(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole % 3600 / 60);
}

Console::Console() : is_terminal_(is_capable_terminal()) {}

void Console::say(std::string_view text) {
  clear();
  put(fmt::format("weightcast: {}\n", text));
}

void Console::clear() {
  if (std::exchange(showing_, false)) put(kEraseLine);
}

double Console::recent_rate() const {
  const Progress& now = recent_.back();
  const Progress then = recent_.size() > 1 ? recent_.front() : Progress{};
  if (now.bytes_done <= then.bytes_done || now.seconds <= then.seconds) return 0;
  return static_cast<double>(now.bytes_done - then.bytes_done) /
         (now.seconds - then.seconds).count();
}

void Console::show(const Progress& progress) {
  recent_.push_back(progress);
  while (progress.seconds - recent_.front().seconds > kRateWindow) recent_.pop_front();
  const double fraction =
      progress.bytes_done >= progress.bytes
          ? 1
          : static_cast<double>(progress.bytes_done) / static_cast<double>(progress.bytes);
  std::string line = describe(progress, fraction, recent_rate());

  if (!is_terminal_) {
    if (progress.seconds - last_logged_ < kLogPeriod) return;
    last_logged_ = progress.seconds;
    say(line.substr(line.find_first_not_of(' ')));
    return;
  }
  // The bar's width depends on the terminal alone, so that it does not jitter with the text.
  constexpr std::size_t kRoomForText = 68;
  const std::size_t columns = terminal_columns() - 1;
  if (columns >= kRoomForText + 8) {
    const std::size_t width = std::min(columns - kRoomForText - 3, kWidestBar);
    const auto filled = static_cast<std::size_t>(fraction * static_cast<double>(width));
    line = fmt::format("[{:<{}}] {}", std::string(filled, '='), width, line);
  }
  put(fmt::format("{}{:.{}}", kEraseLine, line, columns));
  showing_ = true;
}

}  // namespace weightcast::cli
