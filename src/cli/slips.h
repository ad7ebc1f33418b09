// Command lines that parse, or nearly, and do not mean what was typed.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

// Each option takes one value, so a second one is read as a path. Throws Failure (usage) where a
// path may be such a value and the guess could cost files.
void refuse_stray_values(const CLI::App& command, const Transfer& transfer);

// `aws s3` writes "--request-payer requester", whose second word would be a path here.
void drop_value_of_request_payer(std::vector<std::string>& words);

// For a command line that does not parse.
std::string advice_on(const CLI::App& app, const CLI::ParseError& error);

}  // namespace weightcast::cli
