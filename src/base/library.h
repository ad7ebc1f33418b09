#pragma once

#include <bit>
#include <string>
#include <vector>

#include "weightcast/error.h"

namespace weightcast {

// A shared library that is loaded when it is first needed, and stays until the process ends.
class Library {
 public:
  struct Description {
    std::string title;
    std::vector<std::string> files;  // tried in order
    const char* variable;            // names a file to take instead
    std::string remedy;
    ErrorCode code = ErrorCode::transport;
  };

  // Both throw Failure.
  explicit Library(Description description);
  // It converts to a pointer to any function.
  struct Symbol {
    template <class Function>
    operator Function*() const {
      return std::bit_cast<Function*>(address);
    }
    void* address;
  };
  [[nodiscard]] Symbol find(const char* name) const;

 private:
  [[nodiscard]] std::string remedy() const;

  Description description_;
  void* handle_ = nullptr;
};

}  // namespace weightcast
