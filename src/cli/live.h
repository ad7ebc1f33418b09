// The commands `publish` and `subscribe`.
#pragma once

#include "arguments.h"
#include "console.h"
#include "section.h"

namespace weightcast::cli {

const CLI::App* add_publish_command(CLI::App& parent, PublishCommand& command);
const CLI::App* add_subscribe_command(CLI::App& parent, SubscribeCommand& command);

// Both throw Failure, with the code `cancelled` after a signal.
ExitStatus run_and_print(const PublishCommand& command, Console& console);
ExitStatus run_and_print(const SubscribeCommand& command, Console& console);

}  // namespace weightcast::cli
