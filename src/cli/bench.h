// `weightcast bench`: its flags and its table are those of nccl-tests, so that people and programs
// that read one can read the other.
#pragma once

#include "arguments.h"
#include "section.h"

namespace weightcast::cli {

const CLI::App* add_bench_command(CLI::App& parent, BenchCommand& command);

// Prints on rank 0, row by row. Throws Failure.
ExitStatus run_and_print(BenchCommand command);

}  // namespace weightcast::cli
