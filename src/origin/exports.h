#pragma once

#include <functional>
#include <string>
#include <vector>

#include "files/file.h"

namespace weightcast {

// The folders that an agent may serve. Whatever lies outside gets one and the same refusal, so a
// caller cannot learn what exists there. Thread-safe. Its calls block, and throw Failure (source).
class Exports {
 public:
  explicit Exports(const std::vector<std::string>& folders);

  // A path inside an export, or else the same path below the first export that has it.
  [[nodiscard]] std::string locate(const std::string& path) const;
  // Judges where the path leads once all its links are followed.
  void require_inside(const std::string& path) const;
  // Judges the file that was opened, so that a link swapped meanwhile gains nothing.
  [[nodiscard]] File open(const std::string& path) const;

 private:
  [[nodiscard]] bool holds(const std::string& canonical) const;
  [[nodiscard]] bool leads_inside(const std::string& path) const;

  std::vector<std::string> folders_;
};

// A regular file. Opening anything else could block, or disturb a device.
File open_regular_file(const std::string& path,
                       const std::function<void(const std::string& canonical)>& approve = {});

}  // namespace weightcast
