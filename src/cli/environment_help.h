// Every environment variable that weightcast reads or sets, for the man page and the reference.
// A test compares this list with the names in the source.
#pragma once

#include <vector>

namespace weightcast::cli {

struct VariableRow {
  std::vector<const char*> names;
  const char* meaning;
};

struct VariableGroup {
  const char* heading;
  std::vector<VariableRow> rows;
};

std::vector<VariableGroup> environment_help();

}  // namespace weightcast::cli
