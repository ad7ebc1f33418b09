#include "launch/host_list.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "launch/locality.h"
#include "net/addresses.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestHostFile = 16 << 20;
constexpr std::size_t kLongestName = 512;

[[noreturn]] void refuse_host(std::string_view text, std::string_view why) {
  fail(ErrorCode::usage, fmt::format("'{}' is not a host: {}", text.substr(0, 80), why),
       "write hosts like a,user@b:2222,gpu[01-16]");
}

[[noreturn]] void refuse_too_many() {
  fail(ErrorCode::limit,
       fmt::format("the hosts are past the limit of {} members", limits::kMembers),
       "form several groups");
}

// A name goes to ssh as an argument, so it must not look like an option.
void check_name(std::string_view name) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("._-@:%+/").find(c) != std::string_view::npos;
  };
  if (!std::ranges::all_of(name, allowed))
    refuse_host(name, "it has a character that no host name has");
  if (without_user(name).empty() || name.starts_with('@')) refuse_host(name, "a part is missing");
  if (name.starts_with('-') || without_user(name).starts_with('-')) {
    refuse_host(name, "it starts with a dash");
  }
}

bool is_bracketed_address(std::string_view host) {
  return host.starts_with('[') && host.find(':') < host.find(']');
}

std::string checked(std::string_view listed) {
  const auto [target, port] = login_of(listed);
  check_name(target);
  return port ? std::string(listed) : target;
}

// "host:8" is a count of slots to MPICH, and "host:2222" a port to pssh. Counts are small, or
// round.
bool is_count_of_slots(std::uint64_t number) {
  return number <= 128 || (number <= 1024 && number % 8 == 0);
}

// "01-03,7" gives 01, 02, 03 and 7.
std::vector<std::string> expand_numbers(std::string_view ranges, std::string_view pattern) {
  std::vector<std::string> numbers;
  for (const std::string_view range : split(ranges, ',')) {
    const auto ends = split(trim(range), '-');
    const auto first = parse_unsigned(ends.front());
    const auto last = parse_unsigned(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last)
      refuse_host(pattern, "a range is malformed");
    if (*last - *first >= limits::kMembers - numbers.size()) refuse_too_many();
    for (std::uint64_t i = 0; i <= *last - *first; ++i) {
      numbers.push_back(fmt::format("{:0{}}", *first + i, ends.front().size()));
    }
  }
  return numbers;
}

std::vector<std::string> expand(std::string_view pattern) {
  if (is_bracketed_address(without_user(pattern))) return {std::string(pattern)};
  std::vector<std::string> names{""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const std::size_t open = std::min(rest.find('['), rest.size());
    const std::size_t close = open == rest.size() ? open - 1 : rest.find(']', open);
    if (close == std::string_view::npos) refuse_host(pattern, "a bracket is not closed");
    const auto numbers = open == rest.size()
                             ? std::vector<std::string>{""}
                             : expand_numbers(rest.substr(open + 1, close - open - 1), pattern);
    if (names.size() * numbers.size() > limits::kMembers) refuse_too_many();
    if (names.back().size() + open + numbers.back().size() > kLongestName) {
      refuse_host(pattern, "it is too long");
    }
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) {
        longer.push_back(fmt::format("{}{}{}", name, rest.substr(0, open), number));
      }
    }
    names = std::move(longer);
    rest.remove_prefix(close + 1);
  }
  return names;
}

// Splits at commas and spaces that are outside brackets.
std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  std::size_t start = 0;
  bool in_brackets = false;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (!in_brackets && (text[i] == ',' || trim(text.substr(i, 1)).empty()))) {
      if (i > start) words.push_back(text.substr(start, i - start));
      start = i + 1;
    } else if (text[i] == '[' || text[i] == ']') {
      in_brackets = text[i] == '[';
    }
  }
  return words;
}

class HostSet {
 public:
  void add(std::string_view pattern, const std::string& locality = "") {
    if (pattern.starts_with("ssh://")) pattern.remove_prefix(pattern.find("//") + 2);
    for (const std::string& listed : expand(pattern)) {
      std::string name = checked(listed);
      const auto [first, is_new] =
          seen_.try_emplace(lower_case(without_user(name)), without_user(name));
      if (!locality.empty() &&
          localities.try_emplace(first->second, locality).first->second != locality) {
        fail(ErrorCode::usage,
             fmt::format("{} has two localities, {} and {}", name, localities[first->second],
                         locality),
             "give it one");
      }
      if (!is_new) continue;
      if (hosts_.size() == limits::kMembers) refuse_too_many();
      hosts_.push_back(std::move(name));
    }
  }

  std::vector<std::string> take(const std::string& path) && {
    if (hosts_.empty()) fail_at(ErrorCode::usage, path, "no host is listed", "name at least one");
    return std::move(hosts_);
  }

  std::map<std::string, std::string> localities;

 private:
  std::vector<std::string> hosts_;
  std::map<std::string, std::string> seen_;  // as first spelt, by the name in lower case
};

// The value of "locality=PATH" among a line's settings. Others may follow it.
std::string locality_in(std::string_view line) {
  const auto pieces = split(line, '=');
  for (std::size_t i = 0; i + 1 < pieces.size(); ++i) {
    const auto before = words_of(pieces[i]);
    if (before.empty() || lower_case(before.back()) != "locality") continue;
    std::string_view value = trim(pieces[i + 1]);
    if (i + 2 < pieces.size()) value = trim(value.substr(0, value.find_last_of(" \t,")));
    if (value.size() > 1 && value.front() == value.back() &&
        (value.front() == '"' || value.front() == '\''))
      value = value.substr(1, value.size() - 2);
    return clean_locality(value);
  }
  return {};
}

void add_line(HostSet& hosts, std::string_view line) {
  // Open MPI's "slots=8" and whatever follows it say how many ranks fit, as MPICH's "host:8" and
  // Slurm's "host*8" do. We start one member a host.
  const std::size_t equals = line.find('=');
  auto words = words_of(line.substr(0, equals));
  if (equals != std::string_view::npos) {
    if (words.size() < 2) refuse_host(line, "the line starts with a setting");
    words.pop_back();
  }
  for (const std::string_view word : words) {
    const bool starred = word.find('*') != std::string_view::npos;
    const auto parts = split(word, starred ? '*' : ':');
    const auto number = parts.size() == 2 ? parse_unsigned(parts[1]) : std::nullopt;
    const bool has_count = number && (starred || is_count_of_slots(*number));
    if (word.data() != words.front().data() && parse_unsigned(word)) continue;  // "host 8"
    hosts.add(has_count ? parts[0] : word, locality_in(line));
  }
}

}  // namespace

std::string_view without_user(std::string_view host) { return host.substr(host.rfind('@') + 1); }

Login login_of(std::string_view listed) {
  const std::string_view host = without_user(listed);
  if (std::ranges::count(host, ':') != 1 && !is_bracketed_address(host))
    return {.target = std::string(listed)};
  const HostPort address = parse_host_port(host);
  return {.target = std::string(listed.substr(0, listed.size() - host.size())) + address.host,
          .port = address.port};
}

std::vector<std::string> parse_host_list(std::string_view text) {
  HostSet hosts;
  for (const std::string_view word : words_of(text)) hosts.add(word);
  return std::move(hosts).take("");
}

std::vector<std::string> parse_host_file(std::string_view text, const std::string& path,
                                         std::map<std::string, std::string>* localities) {
  const std::string plain = to_plain_text(text);
  HostSet hosts;
  std::size_t number = 0;
  for (const std::string_view line : split(plain, '\n')) {
    ++number;
    try {
      add_line(hosts, line.substr(0, line.find('#')));
    } catch (const Failure& failure) {
      const Error& error = failure.error();
      fail_at(error.code, path, fmt::format("line {}: {}", number, error.cause), error.remedy);
    }
  }
  if (localities != nullptr) localities->merge(hosts.localities);
  return std::move(hosts).take(path);
}

void add_host_file(GroupOptions& options, const std::string& path) {
  const std::string text =
      read_small_file(path, kLongestHostFile, ErrorCode::usage, "the host file");
  std::ranges::move(parse_host_file(text, path, &options.host_localities),
                    std::back_inserter(options.hosts));
}

std::vector<std::string> read_host_file(const std::string& path) {
  GroupOptions options;
  add_host_file(options, path);
  return options.hosts;
}

std::vector<std::string> distinct_hosts(const std::vector<std::string>& listed) {
  HostSet distinct;
  for (const std::string& host : listed) distinct.add(host);
  return std::move(distinct).take("");
}

}  // namespace weightcast
