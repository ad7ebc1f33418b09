#include "live.h"

#include <filesystem>
#include <thread>

#include "checkpoint_watcher.h"
#include "help_text.h"
#include "shared_options.h"
#include "user_command.h"

namespace weightcast::cli {
namespace {

void add_live_options(CLI::App& app, LiveOptions& options, Output& output) {
  add_access_options(app, options.group);
  add_locality_option(Section(app, "Network and access"), options.group);
  add_transport_options(app, options.transfer.transport, options.transfer.rdma_devices, nullptr);
  add_rate_options(app, options.transfer);
  const Section section(app, "Output");
  section.flag("-q,--quiet", output.quiet, "Print only errors");
  section.flag("-v,--verbose", output.verbose,
               "Also print who comes and goes, and who receives from whom");
}

// False if it is not all there.
bool publish_checkpoint(Publisher& publisher, const Checkpoint& checkpoint, const Output& output,
                        Console& console) {
  const bool rises = checkpoint.step > publisher.status().version;
  try {
    const std::int64_t version =
        publisher.publish_files(checkpoint.path, rises ? checkpoint.step : std::nullopt);
    if (!output.quiet)
      console.say(fmt::format("version {}: {}", version, printable(checkpoint.path)));
    return true;
  } catch (const Failure& failure) {
    const ErrorCode code = failure.error().code;
    if (code != ErrorCode::source && code != ErrorCode::source_changed) throw;
    if (!output.quiet) console.say(fmt::format("warning: not published: {}", failure.what()));
    return false;
  }
}

// After a restart, a number may come again. While its folder is rewritten, the link has to lead to
// a whole copy elsewhere.
void save_version(const Update& update, const std::filesystem::path& path, LiveOptions options) {
  namespace fs = std::filesystem;
  options.transfer.delete_extra = true;
  const fs::path link = options.transfer.link;
  const fs::path interim = path.parent_path() / ".interim";
  if (std::error_code absent; fs::equivalent(link, path, absent)) {
    LiveOptions without_keep = options;
    without_keep.transfer.keep.reset();
    save(update, interim, without_keep);
  }
  save(update, path, options);
  std::error_code left_for_next_time;
  fs::remove_all(interim, left_for_next_time);
}

}  // namespace

const CLI::App* add_publish_command(CLI::App& parent, PublishCommand& command) {
  CLI::App& app = *parent.add_subcommand(
      "publish", "Send each new checkpoint to all subscribers, until stopped");
  app.footer(kPublishExamples);
  const Section section(app, "Options");
  section.value("DIR", "", "A link or a folder to watch", store_in(command.folder))->required();
  section.value("--port,--listen", "[IP:]PORT",
                "Where to listen (default: port 29800 on every address)",
                store_in(command.options.listen));
  section.value("--settle", "S",
                "Publish a folder once it has not changed for S seconds (default: 2)",
                parse_to(command.settle, parse_seconds));
  add_live_options(app, command.options, command.output);
  return &app;
}

const CLI::App* add_subscribe_command(CLI::App& parent, SubscribeCommand& command) {
  CLI::App& app =
      *parent.add_subcommand("subscribe", "Write each version that a publisher sends to a folder");
  app.footer(kSubscribeExamples);
  LiveOptions& options = command.options;
  const Section section(app, "Options");
  section
      .value("ADDRESS", "HOST[:PORT]", "The publisher's address (default port: 29800)",
             store_in(command.address))
      ->required();
  section.value("DIR", "", "The folder that gets the versions", store_in(command.folder))
      ->required();
  section.value("--keep", "N", "Remove all but the newest N versions",
                count_to(options.transfer.keep, 1));
  section.value("--join-timeout", "S", "Fail if there is no publisher for S seconds (default: 600)",
                parse_to(options.group.join_timeout, parse_seconds));
  app.add_flag_callback(
         "--no-sync", [&] { options.transfer.sync = false; },
         "Do not flush files to the disk; a power cut may then damage them")
      ->group("Options");
  add_port_range_option(app, options.group);
  add_live_options(app, options, command.output);
  return &app;
}

ExitStatus run_and_print(const PublishCommand& command, Console& console) {
  const Cancellation& interruption = command.options.transfer.cancellation;
  LiveOptions options = command.options;
  options.transfer.cancellation = {};  // so that a signal leaves time for an orderly end
  Publisher publisher(options);
  CheckpointWatcher watcher(command.folder, command.settle);
  if (!command.output.quiet) {
    console.say(
        fmt::format("publishing {} on port {}{}", printable(command.folder), publisher.port(),
                    std::filesystem::exists(command.folder) ? "" : "; it does not exist yet"));
  }
  while (interruption.request() == Cancellation::Request::none) {
    const auto checkpoint = watcher.poll();
    if (checkpoint && publish_checkpoint(publisher, *checkpoint, command.output, console))
      watcher.mark_published();
    publisher.wait(0);  // which passes on its log
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  publisher.close(Seconds(10));
  return kSuccess;
}

ExitStatus run_and_print(const SubscribeCommand& command, Console& console) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::absolute(command.folder);
  // Now, and not after waiting for the first version.
  if (std::error_code error; fs::create_directories(folder, error), error) {
    throw Failure({.code = ErrorCode::destination,
                   .path = folder,
                   .cause = "cannot create this folder: " + error.message(),
                   .remedy = "choose one that this user can write to"});
  }
  LiveOptions options = command.options;
  options.transfer.link = folder / "latest";
  Subscriber subscriber(command.address, options);
  while (const std::optional<Update> update = subscriber.next()) {
    const std::string version = std::to_string(update->version);
    const std::string path = folder / version;
    save_version(*update, path, options);
    if (!command.output.quiet) console.say(fmt::format("version {}: {}", version, printable(path)));
    if (command.words.empty()) continue;
    const int status =
        run_command(command.words, {{"WEIGHTCAST_VERSION", version}, {"WEIGHTCAST_PATH", path}},
                    std::nullopt, options.transfer.cancellation, console);
    if (status == kCannotRun || status == kNotFound) return kFailed;
    if (status != 0) {
      console.say(fmt::format("warning: {} ended with status {} for version {}",
                              printable(command.words.front()), status, version));
    }
  }
  if (!command.output.quiet) console.say("the publisher has ended");
  return kSuccess;
}

}  // namespace weightcast::cli
