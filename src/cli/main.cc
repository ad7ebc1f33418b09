#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "arguments.h"
#include "bench.h"
#include "cache.h"
#include "console.h"
#include "live.h"
#include "once.h"
#include "summary.h"

namespace weightcast::cli {
namespace {

// Never destroyed, since a signal may come while the process exits.
const Cancellation& interruption() {
  static const auto* const kCancellation = new Cancellation;
  return *kCancellation;
}

// Ctrl-C is a person stopping the job. SIGTERM is a scheduler taking one node away.
void on_signal(int number) {
  if (number == SIGINT) {
    interruption().cancel();
  } else {
    interruption().leave();
  }
}

// Some destructors allocate, the JSON parser's for one, and nothing may be thrown from there. To
// end at once is safe, as any kill is.
void report_fatal_lack_of_memory() {
  static const std::terminate_handler kUsual = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const std::bad_alloc&) {
      std::ignore = std::fputs(
          "weightcast: error: out of memory; raise the limit on this process's memory (ulimit -v, "
          "ulimit -d)\n",
          stderr);
      std::_Exit(kFailed);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the usual handler names it
    }
    kUsual();
  });
}

void handle_signals() {
  interruption();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // under nohup
    action.sa_handler = on_signal;
    // The second one ends the process at once. That is safe, as any kill is.
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    ::sigaction(number, &action, nullptr);
  }
  // Both are then errors of the call that caused them.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
}

void print_report(const Report& report, const Output& output, Console& console) {
  console.clear();
  const bool leads = report.rank == report.reporter;
  if (leads && !output.json && report.dry_run) {
    for (const std::string& line : change_lines(report)) fmt::print("{}\n", line);
    std::ignore = std::fflush(stdout);
  } else if (leads && !output.quiet && !report.dry_run) {
    for (const std::string& line : change_lines(report)) console.say("warning: " + line);
  }
  if (leads && !output.quiet) {
    for (const std::string& line : slowness_lines(report)) console.say("warning: " + line);
    for (const std::string& line : unreachable_lines(report)) console.say("warning: " + line);
  }
  if (leads && output.verbose) {
    for (const std::string& line : waiting_lines(report)) console.say(line);
  }
  for (const std::string& line : error_lines(report, leads)) console.say(line);
  if (leads && !output.quiet && !report.error) console.say(summary_line(report));
  if (leads && output.json) fmt::print("{}\n", to_json(report));
}

auto logger(const Output& output, Console& console) {
  return [output, &console](LogLevel level, std::string_view text) {
    if (level == LogLevel::debug && output.verbose) console.say(text);
    if (level == LogLevel::warning && !output.quiet) console.say(fmt::format("warning: {}", text));
  };
}

void connect_console(GroupOptions& group, TransferOptions& options, const Output& output,
                     Console& console) {
  std::error_code no_proc;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  if (!no_proc) group.program = program;
  group.on_log = logger(output, console);
  options.cancellation = interruption();
  options.on_progress = [quiet = output.quiet, &console](const Progress& progress) {
    if (progress.rank == progress.reporter && !quiet) console.show(progress);
  };
}

ExitStatus run(BenchCommand command, Console& console) {
  connect_console(command.group, command.options.transfer, command.output, console);
  return run_and_print(std::move(command));
}

ExitStatus run(TransferCommand command, Console& console) {
  connect_console(command.group, command.transfer.options, command.output, console);
  const Report report = run_transfer(command.group, command.transfer);
  print_report(report, command.output, console);
  return exit_status(report, command.output.allow_partial);
}

ExitStatus run(SpecCommand command, Console& console) {
  connect_console(command.options.group, command.options.transfer, command.output, console);
  const SpecResult result = run_spec_file(command.path, command.options);
  command.output.json = false;
  print_report(result.report, command.output, console);
  fmt::print("{}\n", result.json);
  return exit_status(result.report, command.output.allow_partial);
}

ExitStatus run(AgentCommand command, Console& console) {
  command.options.on_log = logger(command.output, console);
  const Agent agent(command.options);
  if (!command.output.quiet)
    fmt::print(stderr, "weightcast: {}\n", ready_line(command.options, agent));
  while (interruption().request() == Cancellation::Request::none)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return kSuccess;
}

ExitStatus run(CacheCommand command, Console& console) {
  command.options.on_log = logger(command.output, console);
  command.options.cancellation = interruption();
  return run_and_print(command, console);
}

template <class LiveCommand>
ExitStatus run_live(LiveCommand& command, Console& console) {
  connect_console(command.options.group, command.options.transfer, command.output, console);
  try {
    return run_and_print(command, console);
  } catch (const Failure& failure) {
    if (failure.error().code != ErrorCode::cancelled) throw;
    return kSuccess;  // a signal is how both are stopped
  }
}

ExitStatus run(const StatusCommand& command) {
  const bool redraws = command.watch && !command.options.json && ::isatty(STDOUT_FILENO) == 1;
  for (bool first = true; first || command.watch; first = false) {
    if (!first) std::this_thread::sleep_for(std::chrono::seconds(2));
    std::vector<std::string> reports;
    try {
      reports = query_status(command.options);
    } catch (const Failure& failure) {
      if (first || failure.error().code != ErrorCode::network) throw;
      break;  // the groups have ended
    }
    if (redraws) fmt::print("\x1b[H\x1b[J");
    for (const std::string& report : reports) fmt::print("{}", report);
    std::ignore = std::fflush(stdout);
  }
  return kSuccess;
}

int run(int argc, const char* const* argv) {
  report_fatal_lack_of_memory();
  Console console;
  try {
    Command command = parse_arguments(argc, argv);
    if (const auto* status = std::get_if<ExitStatus>(&command)) return *status;
    if (const auto* asked = std::get_if<StatusCommand>(&command)) return run(*asked);
    if (const auto* doctor = std::get_if<DoctorCommand>(&command)) {
      const Diagnosis diagnosis = diagnose(doctor->folders);
      fmt::print("{}\n", doctor->json ? to_json(diagnosis) : diagnosis_text(diagnosis));
      return kSuccess;
    }
    handle_signals();
    if (auto* transfer = std::get_if<TransferCommand>(&command))
      return run(std::move(*transfer), console);
    if (auto* spec = std::get_if<SpecCommand>(&command)) return run(std::move(*spec), console);
    if (auto* bench = std::get_if<BenchCommand>(&command)) return run(std::move(*bench), console);
    if (auto* agent = std::get_if<AgentCommand>(&command)) return run(std::move(*agent), console);
    if (auto* cache = std::get_if<CacheCommand>(&command)) return run(std::move(*cache), console);
    if (auto* publish = std::get_if<PublishCommand>(&command)) return run_live(*publish, console);
    if (auto* subscribe = std::get_if<SubscribeCommand>(&command))
      return run_live(*subscribe, console);
    if (auto* once = std::get_if<OnceCommand>(&command)) {
      once->group.on_log = logger(once->output, console);
      once->group.name = "once";
      return run_once_per_node(*once, interruption(), console);
    }
    run_started_member(STDIN_FILENO, interruption());
    return kSuccess;
  } catch (const Failure& failure) {
    console.say(fmt::format("error: {}", failure.what()));
    const ErrorCode code = failure.error().code;
    return code == ErrorCode::usage || code == ErrorCode::limit ? kWrongUsage : kFailed;
  } catch (const std::exception&) {
    console.say("error: " + current_error().message());
    return kFailed;
  }
}

}  // namespace
}  // namespace weightcast::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only when even an error cannot be formatted
int main(int argc, char** argv) { return weightcast::cli::run(argc, argv); }
