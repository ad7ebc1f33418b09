#include "core/call.h"

#include <algorithm>

#include "base/strings.h"

namespace weightcast {
namespace {

std::string_view leading_digits(std::string_view text) {
  return text.substr(0, text.find_first_not_of("0123456789"));
}

std::vector<std::string_view> numbers_in(std::string_view text) {
  std::vector<std::string_view> numbers;
  while (!text.empty()) {
    const std::string_view number = leading_digits(text);
    if (!number.empty()) numbers.push_back(number);
    text.remove_prefix(std::max<std::size_t>(number.size(), 1));
  }
  return numbers;
}

// Whether a path of the two is equal except where each has its member's own rank or host.
bool is_alike(const MemberCall& late, const MemberCall& other, std::string CallPaths::* path,
              const std::vector<MemberCall>& present) {
  const std::string_view host_a = split(late.host, '.').front();
  const std::string_view host_b = split(other.host, '.').front();
  const std::string_view whole = other.paths.*path;
  std::string_view a = late.paths.*path;
  std::string_view b = whole;
  // A number that two members have at one place is no rank, but a step, say.
  const auto is_own = [&](std::string_view number) {
    const std::size_t earlier = numbers_in(whole.substr(0, whole.size() - b.size())).size();
    return std::ranges::none_of(present, [&](const MemberCall& third) {
      const std::vector<std::string_view> theirs = numbers_in(third.paths.*path);
      return third.rank != other.rank && earlier < theirs.size() && theirs[earlier] == number;
    });
  };
  while (!a.empty() && !b.empty()) {
    std::string_view word_a = leading_digits(a);
    std::string_view word_b = leading_digits(b);
    if (host_a != host_b && a.starts_with(host_a) && b.starts_with(host_b)) {
      word_a = host_a;
      word_b = host_b;
    } else if (parse_unsigned(word_a) != late.rank || parse_unsigned(word_b) != other.rank ||
               !is_own(word_b)) {
      if (word_a != word_b || a.front() != b.front()) return false;
      word_a = word_b = a.substr(0, std::max<std::size_t>(word_a.size(), 1));
    }
    a.remove_prefix(word_a.size());
    b.remove_prefix(word_b.size());
  }
  return a.empty() && b.empty();
}

}  // namespace

bool makes_same_call(const MemberCall& late, const std::vector<MemberCall>& present,
                     Operation operation, Rank root, bool deletes) {
  const auto alike = [&](const MemberCall& other, std::string CallPaths::* path) {
    return late.paths.*path == other.paths.*path || is_alike(late, other, path, present);
  };
  // Only the root's source is read in a broadcast, so the others may write anything there.
  const bool names_the_source = std::ranges::any_of(present, [&](const MemberCall& other) {
    return (operation != Operation::broadcast || other.rank == root) &&
           alike(other, &CallPaths::source);
  });

  if (const auto earlier = std::ranges::find(present, late.rank, &MemberCall::rank);
      earlier != present.end()) {
    return late.paths.source == earlier->paths.source &&
           (late.paths.destination == earlier->paths.destination ||
            (names_the_source && late.paths.destination_is_new));
  }
  if (names_the_source && (!deletes || late.paths.destination_is_new)) return true;
  return std::ranges::any_of(present, [&](const MemberCall& other) {
    return (names_the_source || alike(other, &CallPaths::source)) &&
           alike(other, &CallPaths::destination);
  });
}

}  // namespace weightcast
