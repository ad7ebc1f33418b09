// The options that several commands have.
#pragma once

#include "arguments.h"
#include "section.h"

namespace weightcast::cli {

void add_rank_options(CLI::App& app, GroupOptions& group);
// Those of the ranks too.
void add_forming_options(CLI::App& app, GroupOptions& group);
void add_locality_option(const Section& section, GroupOptions& group);
// Those for the network and access that need no group.
void add_access_options(CLI::App& app, GroupOptions& group);
void add_port_range_option(CLI::App& app, GroupOptions& group);
// Both of those, and the rest for a group's connections.
void add_connection_options(CLI::App& app, GroupOptions& group);
void add_timeout_option(CLI::App& app, std::optional<Seconds>& timeout);
void add_file_options(CLI::App& app, Operation operation, TransferOptions& options);
// `gpu` is null for a command that cannot use NCCL.
void add_transport_options(CLI::App& app, Transport& transport, std::vector<std::string>& cards,
                           std::optional<int>* gpu);
void add_measuring_options(CLI::App& app, TransferOptions& options, bool with_bench_mode);
void add_compress_option(CLI::App& app, Compression& compress);
// That one too.
void add_rate_options(CLI::App& app, TransferOptions& options);
// And those.
void add_speed_options(CLI::App& app, TransferOptions& options);
void add_output_options(CLI::App& app, Output& output, const std::string& json_help);

}  // namespace weightcast::cli
