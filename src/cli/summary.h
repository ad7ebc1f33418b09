// A Report, for people and for programs.
#pragma once

#include <string>
#include <vector>

#include "arguments.h"

namespace weightcast::cli {

// All text that these return is safe to print.
std::string provenance_text(const Provenance& provenance);
std::string summary_line(const Report& report);
// One line for the job if it failed, and one for each member that did, or for this member alone.
std::vector<std::string> error_lines(const Report& report, bool whole_group);
std::vector<std::string> slowness_lines(const Report& report);
std::vector<std::string> unreachable_lines(const Report& report);
std::vector<std::string> waiting_lines(const Report& report);
// What a dry run would do, or which members kept their own files.
std::vector<std::string> change_lines(const Report& report);

std::string to_json(const Report& report);
std::string to_json(const Diagnosis& diagnosis);
std::string diagnosis_text(const Diagnosis& diagnosis);

ExitStatus exit_status(const Report& report, bool allow_partial);

}  // namespace weightcast::cli
