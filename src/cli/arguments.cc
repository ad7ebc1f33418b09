#include "arguments.h"

#include "bench.h"
#include "cache.h"
#include "help_text.h"
#include "live.h"
#include "shared_options.h"
#include "shell_support.h"
#include "slips.h"

namespace weightcast::cli {
namespace {

void add_transfer_options(CLI::App& app, TransferCommand& command, Operation operation) {
  add_forming_options(app, command.group);
  add_connection_options(app, command.group);
  add_timeout_option(app, command.transfer.options.timeout);
  add_file_options(app, operation, command.transfer.options);
  TransferOptions& options = command.transfer.options;
  const bool collective = operation == Operation::broadcast || operation == Operation::all_gather;
  add_transport_options(app, options.transport, options.rdma_devices,
                        collective ? &options.gpu : nullptr);
  add_speed_options(app, command.transfer.options);
  add_measuring_options(app, options, operation != Operation::pull);
  add_output_options(app, command.output, "Print a report as JSON, on rank 0's standard output");
}

void add_transfer_command(CLI::App& parent, TransferCommand& command, Operation operation,
                          const std::string& summary, const std::string& examples) {
  CLI::App& app = *parent.add_subcommand(std::string(to_string(operation)), summary);
  Transfer& transfer = command.transfer;
  app.footer(examples + kTransferNotes);
  app.callback([&app, &transfer, operation] {
    transfer.operation = operation;
    refuse_stray_values(app, transfer);
  });

  const Section paths(app, "Paths");
  paths.value("SRC", "", "The file or folder to send", store_in(transfer.source))->required();
  paths.value("DST", "", "The folder to copy into (default: the same path as SRC)",
              store_in(transfer.destination));
  add_transfer_options(app, command, operation);
}

// `transfer.replicas` holds all that was typed. `cache` is the value of --hf-cache, if it was
// given.
void sort_pull_paths(Transfer& transfer, const std::optional<std::string>& cache) {
  std::vector<std::string>& paths = transfer.replicas;
  const bool ends_in_path = paths.size() > 1 && paths.back().find("://") == std::string::npos;
  if (!cache && !ends_in_path)
    refuse("a pull needs a destination",
           paths.size() > 1 ? "give a folder as the last path, since weightcast does not upload"
                            : "give a folder after the sources, or pass --hf-cache");
  if (cache && cache->empty() && ends_in_path)
    refuse("there is both a destination and --hf-cache",
           "give one of them; a cache's folder is written --hf-cache=DIR");
  transfer.destination = cache.value_or(paths.back());
  if (!cache) paths.pop_back();
  transfer.source = paths.front();
  paths.erase(paths.begin());
}

void add_pull_command(CLI::App& parent, TransferCommand& command) {
  CLI::App& app = *parent.add_subcommand(
      "pull",
      "Download from Hugging Face, S3, HTTP, an agent or a shared path, once for all members");
  app.footer(std::string(kPullExamples) + kTransferNotes);
  Section(app, "Paths")
      .values("PATHS", "SOURCE... DST",
              "One or more sources that hold the same files, then the folder that gets them",
              append_to(command.transfer.replicas))
      ->required()
      ->allow_extra_args();
  const CLI::Option* cache = app.add_flag("--hf-cache")
                                 ->description(
                                     "Write to each node's Hugging Face cache instead of DST; "
                                     "--hf-cache=DIR names another cache")
                                 ->group("Paths");
  add_transfer_options(app, command, Operation::pull);
  Section(app, "Forming a group")
      .flag("--or-alone", command.group.or_alone,
            "Download alone if no group forms in 30 seconds, and succeed even if rank 0 is lost");
  app.callback([&app, &command, cache] {
    command.transfer.operation = Operation::pull;
    if (command.group.or_alone && app.count("--join-timeout") == 0)
      command.group.join_timeout = kWaitBeforeGoingAlone;
    std::optional<std::string> folder;
    if (cache->count() > 0)
      folder = cache->results().back() == "true" ? "" : cache->results().back();
    command.transfer.options.hf_cache = folder.has_value();
    refuse_stray_values(app, command.transfer);
    sort_pull_paths(command.transfer, folder);
  });
}

const CLI::App* add_run_command(CLI::App& parent, SpecCommand& command) {
  CLI::App& app = *parent.add_subcommand(
      "run", "Run a transfer that is described in a JSON file, and print its result");
  app.footer(kRunExamples);
  Section(app, "Files")
      .value("SPEC", "", "A JSON file, or - for standard input", store_in(command.path))
      ->required();
  app.add_flag_callback(
         "--no-rename", [&] { command.options.rename = false; },
         "Leave the files in targetTempPath")
      ->group("Files");
  add_connection_options(app, command.options.group);
  add_timeout_option(app, command.options.transfer.timeout);
  TransferOptions& options = command.options.transfer;
  add_transport_options(app, options.transport, options.rdma_devices, nullptr);
  add_speed_options(app, command.options.transfer);
  add_measuring_options(app, options, false);
  add_output_options(app, command.output, "Has no effect: the result is always JSON");
  return &app;
}

const CLI::App* add_once_command(CLI::App& parent, OnceCommand& command) {
  CLI::App& app = *parent.add_subcommand(
      "once", "Run a command on one rank of each node, while the node's other ranks wait");
  app.footer(kOnceExamples);
  add_rank_options(app, command.group);
  add_connection_options(app, command.group);
  add_timeout_option(app, command.timeout);
  const Section output(app, "Output");
  output.flag("-q,--quiet", command.output.quiet, "Print only errors");
  output.flag("-v,--verbose", command.output.verbose, "Also print who joins");
  return &app;
}

// All that follows the "--" of `once` or of `subscribe` is another program's.
std::vector<std::string> take_user_command(std::vector<std::string>& words) {
  if (words.empty() || (words.front() != "once" && words.front() != "subscribe")) return {};
  const auto dashes = std::ranges::find(words, "--");
  const bool needs_one = dashes != words.end() || words.front() == "once";
  std::vector<std::string> command(dashes == words.end() ? dashes : dashes + 1, words.end());
  words.erase(dashes, words.end());
  if (needs_one && command.empty() &&
      std::ranges::count(words, "-h") + std::ranges::count(words, "--help") == 0)
    refuse("there is no command after '--'",
           fmt::format("write it like: weightcast {} -- CMD ARGUMENT...",
                       words.front() == "once" ? "once" : "subscribe HOST DIR"));
  return command;
}

const CLI::App* add_status_command(CLI::App& parent, StatusCommand& command) {
  CLI::App& app =
      *parent.add_subcommand("status", "Show how running groups are doing, and what they wait for");
  app.footer(kStatusExamples);
  StatusOptions& options = command.options;
  const Section section(app, "Options");
  section.value("ADDRESS", "HOST[:PORT]",
                "The address of a rank 0 or a publisher (default: all of yours on this node)",
                store_in(options.address));
  section.flag("--json", options.json, "Print one line of JSON for each group");
  section.flag("-v,--verbose", options.verbose, "Print a line for every member");
  section.flag("--watch", command.watch,
               "Ask again every two seconds, until the groups have ended");
  section.value("--timeout", "S",
                "How long to wait for members that do not answer (default: 10 seconds)",
                parse_to(options.timeout, parse_seconds));
  section.value("--token-file", "FILE", "The group's token", store_in(options.token_file));
  section.flag("--no-auth", options.no_auth, "Ask a group that was started with --no-auth");
  section.flag("--tls", options.tls, "Encrypt even if the group does not");
  return &app;
}

const CLI::App* add_doctor_command(CLI::App& parent, DoctorCommand& command) {
  CLI::App& app =
      *parent.add_subcommand("doctor", "Check this node's network, RDMA, GPUs, limits and disks");
  app.footer(kDoctorExamples);
  const Section section(app, "Options");
  section
      .values("DIR", "", "Folders whose free space to show (default: the current one)",
              append_to(command.folders))
      ->allow_extra_args();
  section.flag("--json", command.json, "Print the result as JSON");
  return &app;
}

// These print, and leave nothing to do.
void add_shell_commands(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand("completion", "Print the completion script for a shell");
  app.footer(kCompletionExamples);
  const auto print = [&parent](const std::string& shell) {
    if (shell != "bash" && shell != "zsh")
      refuse(fmt::format("there is none for '{}'", shell), "give bash or zsh");
    fmt::print("{}", shell == "bash" ? bash_completion(parent) : zsh_completion(parent));
    throw CLI::Success();
  };
  Section(app, "Options").value("SHELL", "bash|zsh", "The shell", print)->required();
  const auto add_page = [&parent](const char* name, const std::function<std::string()>& write) {
    parent.add_subcommand(name)->group("")->callback([write] {
      fmt::print("{}", write());
      throw CLI::Success();
    });
  };
  add_page("man-page", [&parent] { return man_page(parent); });
  add_page("commands-page", [&parent] { return commands_page(parent); });
  add_page("environment-page", environment_page);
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
                       "Give every member all the members' files", kAllGatherExamples);
  add_transfer_command(app, command, Operation::gather, "Give one member all the members' files",
                       kGatherExamples);
  add_pull_command(app, command);
  SpecCommand spec_command;
  const CLI::App* spec = add_run_command(app, spec_command);
  AgentCommand agent_command;
  const CLI::App* agent = add_agent_command(app, agent_command);
  CacheCommand cache_command;
  const CLI::App* cache = add_cache_command(app, cache_command);
  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  OnceCommand once_command{.words = take_user_command(words)};
  PublishCommand publish_command;
  const CLI::App* publish = add_publish_command(app, publish_command);
  SubscribeCommand subscribe_command{.words = once_command.words};
  const CLI::App* subscribe = add_subscribe_command(app, subscribe_command);
  drop_value_of_request_payer(words);
  const CLI::App* once = add_once_command(app, once_command);
  StatusCommand status_command;
  const CLI::App* status = add_status_command(app, status_command);
  BenchCommand bench_command;
  const CLI::App* bench = add_bench_command(app, bench_command);
  DoctorCommand doctor_command;
  const CLI::App* doctor = add_doctor_command(app, doctor_command);
  add_shell_commands(app);
  const CLI::App* member = app.add_subcommand("member")->group("");

  try {
    app.parse(for_cli11(std::move(words)));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    refuse(error.what(), advice_on(app, error));
  }
  if (spec->parsed()) return spec_command;
  if (agent->parsed()) return agent_command;
  if (cache->parsed()) return cache_command;
  if (once->parsed()) return once_command;
  if (publish->parsed()) return publish_command;
  if (subscribe->parsed()) return subscribe_command;
  if (status->parsed()) return status_command;
  if (bench->parsed()) return bench_command;
  if (doctor->parsed()) return doctor_command;
  if (member->parsed()) return MemberCommand{};
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  return command;
}

}  // namespace weightcast::cli
