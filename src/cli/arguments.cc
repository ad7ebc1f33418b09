#include "arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <functional>
#include <string>

#include "help_text.h"

namespace weightcast::cli {
namespace {

[[noreturn]] void refuse(std::string cause, std::string remedy) {
  throw Failure({.code = ErrorCode::usage, .cause = std::move(cause), .remedy = std::move(remedy)});
}

// Adds options to one command, under one heading of its help.
class Section {
 public:
  Section(CLI::App& app, std::string heading) : app_(app), heading_(std::move(heading)) {}

  void flag(const std::string& name, bool& value, const std::string& help) const {
    app_.add_flag(name, value, help)->group(heading_);
  }

  // Our own parsers read the text, so that every error has the same form.
  CLI::Option* value(const std::string& name, const std::string& kind, const std::string& help,
                     const std::function<void(const std::string&)>& take) const {
    const auto take_all = [name, take](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        try {
          take(text);
        } catch (const Failure& failure) {
          Error error = failure.error();
          if (error.path.empty()) error.cause = name + ": " + error.cause;
          throw Failure(error);
        }
      }
      return true;
    };
    return app_.add_option(name, take_all, help)
        ->type_name(kind)
        ->group(heading_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  void values(const std::string& name, const std::string& kind, const std::string& help,
              const std::function<void(const std::string&)>& take) const {
    value(name, kind, help, take)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

 private:
  CLI::App& app_;
  std::string heading_;
};

int parse_count(const std::string& text, int least) {
  int number = 0;
  const std::string_view digits = text;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || number < least) {
    refuse(fmt::format("'{}' is not a whole number from {} up", text, least), "give one");
  }
  return number;
}

Seconds parse_seconds(const std::string& text) {
  double number = 0;
  const std::string_view digits = text;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const std::string_view unit(end, digits.end());
  if (error != std::errc() || !(number > 0) ||
      !(unit.empty() || unit == "s" || unit == "m" || unit == "h")) {
    refuse(fmt::format("'{}' is not a time above 0", text), "write it like 30, 1.5s, 10m or 2h");
  }
  if (unit == "m") number *= 60;
  if (unit == "h") number *= 3600;
  return Seconds(number);
}

// An unset shell variable must not quietly turn into a default.
std::string not_empty(const std::string& text) {
  if (text.empty()) refuse("the value is an empty string", "give one, or leave it out");
  return text;
}

auto store_in(std::string& target) {
  return [&target](const std::string& text) { target = not_empty(text); };
}

auto append_to(std::vector<std::string>& target) {
  return [&target](const std::string& text) { target.push_back(not_empty(text)); };
}

void add_group_options(CLI::App& app, GroupOptions& group) {
  const Section forming(app, "Forming a group");
  const auto add_hosts = [&](const std::vector<std::string>& hosts) {
    group.hosts.insert(group.hosts.end(), hosts.begin(), hosts.end());
  };
  forming.values("--hosts", "LIST", "Start a member on each over ssh: a,b,gpu[01-16]",
                 [=](const auto& text) { add_hosts(parse_host_list(text)); });
  forming.values("--hostfile", "FILE", "The same, from a file",
                 [=](const auto& text) { add_hosts(read_host_file(text)); });
  forming.value("--rsh", "CMD", "Use 'CMD HOST COMMAND' in place of ssh", store_in(group.rsh));
  forming.value("--local", "N", "Start N members on this machine; rank R writes to DST/R",
                [&](const auto& text) { group.local = parse_count(text, 1); });
  forming.value("--rank", "R", "This member's rank, if you start each one yourself",
                [&](const auto& text) { group.rank = parse_count(text, 0); });
  forming.value("--world-size", "N", "The number of members",
                [&](const auto& text) { group.world_size = parse_count(text, 1); });
  forming.value("--coordinator", "HOST[:PORT]", "Where rank 0 is; the port is 29700 by default",
                store_in(group.coordinator));
  forming.value("--min-members", "N", "Go ahead if this many have joined by --join-timeout",
                [&](const auto& text) { group.min_members = parse_count(text, 1); });
  forming.flag("--alone", group.alone, "Ignore the launcher, and be a group of one");

  const Section network(app, "Network and access");
  network.values("--interface", "LIST", "Interfaces or subnets that may carry data",
                 [&](const auto& text) {
                   for (const std::string& item : CLI::detail::split(text, ','))
                     group.interfaces.push_back(item);
                 });
  network.value("--port-range", "FIRST-LAST", "Ports that members may listen on",
                [&](const auto& text) { group.port_range = parse_port_range(text); });
  network.value("--token-file", "FILE",
                "The shared secret; else WEIGHTCAST_TOKEN, else ~/.config/weightcast/token",
                store_in(group.token_file));
  network.value("--status-address", "IP[:PORT]",
                "Where the status server listens (127.0.0.1:28029)",
                store_in(group.status_address));
  network.flag("--no-auth", group.no_auth, "Accept connections without the token");

  const Section limits(app, "Time limits");
  limits.value("--peer-timeout", "S", "Silence after which a member counts as dead (60)",
               [&](const auto& text) { group.peer_timeout = parse_seconds(text); });
  limits.value("--join-timeout", "S", "Limit on forming the group (600)",
               [&](const auto& text) { group.join_timeout = parse_seconds(text); });
}

void add_file_options(CLI::App& app, Operation operation, TransferOptions& options) {
  const Section files(app, "Files");
  if (operation != Operation::all_gather) {
    files.value("--root", "R",
                operation == Operation::gather ? "The rank that gets the files (0)"
                                               : "The rank that has the files (0)",
                [&](const auto& text) { options.root = parse_count(text, 0); });
  }
  files.values("--include", "GLOB", "Send only what matches; may be repeated",
               append_to(options.include));
  files.values("--exclude", "GLOB", "Leave out what matches; may be repeated",
               append_to(options.exclude));
  files.flag("--dry-run", options.dry_run, "Show what would move, and change nothing");
  files.flag("--delete", options.delete_extra, "Remove files of DST that the source lacks");
  files.values("--reuse", "DIR", "Also take matching bytes from this folder",
               append_to(options.reuse));
  files.value("--link", "PATH", "Once DST is complete, point this link at it",
              store_in(options.link));
  if (operation != Operation::broadcast) {
    files.value("--on-conflict", "error|first",
                "Where members differ at one path: fail, or take the lowest rank's",
                [&](const auto& text) {
                  if (text != "error" && text != "first") {
                    refuse(fmt::format("'{}' is not a choice", text), "give error or first");
                  }
                  options.on_conflict = text == "first" ? OnConflict::first : OnConflict::error;
                });
  }
  app.add_flag_callback(
         "--no-sync", [&] { options.sync = false; }, "Do not wait for the disk before publishing")
      ->group("Files");
}

void add_speed_options(CLI::App& app, TransferOptions& options) {
  const Section speed(app, "Speed and memory");
  speed.value("--transport", "auto|tcp", "What carries the bytes (auto)", [&](const auto& text) {
    if (text != "auto" && text != "tcp") {
      refuse(fmt::format("this weightcast has no transport called '{}'", text), "give auto or tcp");
    }
    options.transport = text == "tcp" ? Transport::tcp : Transport::automatic;
  });
  speed.value("--limit-rate", "RATE", "At most this much a second, in each direction: 50M, 400Mbit",
              [&](const auto& text) { options.limit_rate = parse_rate(text); });
  speed.value("--chunk-size", "SIZE", "An upper bound on a chunk",
              [&](const auto& text) { options.chunk_size = parse_size(text); });
  speed.value("--buffers", "N", "An upper bound on disk jobs, and on suppliers, at one time",
              [&](const auto& text) {
                options.buffers = static_cast<std::uint32_t>(parse_count(text, 1));
              });
}

void add_transfer_command(CLI::App& parent, TransferCommand& command, Operation operation,
                          const std::string& summary, const std::string& examples) {
  CLI::App& app = *parent.add_subcommand(std::string(to_string(operation)), summary);
  Transfer& transfer = command.transfer;
  app.footer(examples + kTransferNotes);
  app.callback([&transfer, operation] { transfer.operation = operation; });
  const Section paths(app, "Paths");
  paths.value("SRC", "", "A file or a folder", store_in(transfer.source))->required();
  paths.value("DST", "", "The folder that gets its content; by default, where SRC is",
              store_in(transfer.destination));

  add_group_options(app, command.group);
  Section(app, "Time limits")
      .value("--timeout", "S", "Limit on the whole job (none)",
             [&](const auto& text) { transfer.options.timeout = parse_seconds(text); });
  add_file_options(app, operation, transfer.options);
  add_speed_options(app, transfer.options);

  const Section output(app, "Output");
  output.flag("--json", command.output.json, "Print a report on rank 0's standard output");
  output.flag("-q,--quiet", command.output.quiet, "Print only errors");
  output.flag("-v,--verbose", command.output.verbose, "Say who joins and who takes from whom");
  output.flag("--allow-partial", command.allow_partial, "Exit 0 where the status would be 3");
}

const CLI::App* add_status_command(CLI::App& parent, StatusCommand& command) {
  CLI::App& app =
      *parent.add_subcommand("status", "Show how running groups are doing, and what they wait for");
  app.footer(kStatusExamples);
  StatusOptions& options = command.options;
  const Section section(app, "Options");
  section.value("ADDRESS", "HOST[:PORT]",
                "Ask rank 0 there, with the token; by default, this user's groups on this node",
                store_in(options.address));
  section.flag("--json", options.json, "One object a group, each on a line");
  section.flag("-v,--verbose", options.verbose, "A line for every member");
  section.flag("--watch", command.watch,
               "Ask again every two seconds, until the groups have ended");
  section.value("--timeout", "S", "How long to wait for silent members (10)",
                [&](const auto& text) { options.timeout = parse_seconds(text); });
  section.value("--token-file", "FILE", "The group's token", store_in(options.token_file));
  section.flag("--no-auth", options.no_auth, "For a group that has --no-auth");
  return &app;
}

}  // namespace

Command parse_arguments(int argc, const char* const* argv) {
  CLI::App app(kAbout, "weightcast");
  app.footer(kMainExamples);
  app.set_version_flag("--version",
                       fmt::format("weightcast {} (protocol {})", version(), protocol_version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");

  TransferCommand command;
  add_transfer_command(app, command, Operation::broadcast,
                       "Send one member's files to every member", kBroadcastExamples);
  add_transfer_command(app, command, Operation::all_gather,
                       "Give every member the union of all members' files", kAllGatherExamples);
  add_transfer_command(app, command, Operation::gather,
                       "Give one member the union of all members' files", kGatherExamples);
  StatusCommand status_command;
  const CLI::App* status = add_status_command(app, status_command);
  const CLI::App* member = app.add_subcommand("member")->group("");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    refuse(error.what(), fmt::format("see 'weightcast {}--help'",
                                     chosen.empty() ? "" : chosen.front()->get_name() + " "));
  }
  if (status->parsed()) return status_command;
  if (member->parsed()) return MemberCommand{};
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  return command;
}

}  // namespace weightcast::cli
