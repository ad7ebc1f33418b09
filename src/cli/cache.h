// The commands `agent` and `cache`.
#pragma once

#include "arguments.h"
#include "console.h"
#include "section.h"

namespace weightcast::cli {

const CLI::App* add_agent_command(CLI::App& parent, AgentCommand& command);
const CLI::App* add_cache_command(CLI::App& parent, CacheCommand& command);

// What an agent says once it listens.
std::string ready_line(const AgentOptions& options, const Agent& agent);
ExitStatus run_and_print(const CacheCommand& command, Console& console);

}  // namespace weightcast::cli
