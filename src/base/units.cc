// Sizes, rates and port ranges as people write them.
#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/fail.h"
#include "base/strings.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// How many bytes one `unit` is. The unit is in lower case.
std::optional<double> unit_bytes(std::string_view unit, bool allow_bits) {
  const std::size_t prefix =
      unit.empty() ? std::string_view::npos : std::string_view("kmgtp").find(unit.front());
  const double power = prefix == std::string_view::npos ? 0 : static_cast<double>(prefix + 1);
  if (power > 0) unit.remove_prefix(1);
  if (unit.empty() || (power > 0 && (unit == "i" || unit == "ib"))) return std::pow(1024, power);
  if (unit == "b") return std::pow(1000, power);
  if (allow_bits && unit == "bit") return std::pow(1000, power) / 8;
  return std::nullopt;
}

std::optional<std::uint64_t> parse_quantity(std::string_view text, bool allow_bits) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const auto unit = unit_bytes(lower_case(trim(text.substr(digits.size()))), allow_bits);
  if (error != std::errc() || end != digits.end() || !unit) return std::nullopt;
  const double bytes = number * *unit;
  // Rounding a fraction of a byte to 0 would turn a limit into "no limit".
  if (bytes >= 0x1p62 || (bytes > 0 && bytes < 1)) return std::nullopt;
  return std::llround(bytes);
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  if (const auto bytes = parse_quantity(trim(text), false)) return *bytes;
  fail(ErrorCode::usage, fmt::format("'{}' is not a size", text),
       "write it like 64M, 64MiB or 1.5GB");
}

std::uint64_t parse_rate(std::string_view text) {
  std::string_view amount = trim(text);
  if (amount.ends_with("/s")) amount.remove_suffix(2);
  // By the book "Mb" is bits, but people mean either. A guess would be off by eight.
  const bool is_unclear =
      (amount.size() > 1 && amount.ends_with('b') &&
       std::string_view("KMGTP").find(amount[amount.size() - 2]) != std::string_view::npos);
  if (const auto bytes = parse_quantity(amount, true); bytes && !is_unclear) return *bytes;
  fail(ErrorCode::usage, fmt::format("'{}' is not a rate", text),
       "write it like 50M, 1.5GB/s or 400Mbit");
}

PortRange parse_port_range(std::string_view text) {
  const auto ends = split(text, text.find(':') == std::string_view::npos ? '-' : ':');
  const std::uint64_t first = parse_unsigned(trim(ends.front())).value_or(0);
  const std::uint64_t last = parse_unsigned(trim(ends.back())).value_or(0);
  if (ends.size() > 2 || first == 0 || first > last || last > UINT16_MAX) {
    fail(ErrorCode::usage, fmt::format("'{}' is not a range of ports", text),
         "write it like 30000-30100, with ports from 1 to 65535");
  }
  return {.first = static_cast<std::uint16_t>(first), .last = static_cast<std::uint16_t>(last)};
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  static constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.{}f} {}", amount, amount < 10 ? 2 : 1, kUnits.at(unit));
}

}  // namespace weightcast
