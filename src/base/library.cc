#include "base/library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/fail.h"
#include "base/system.h"

namespace weightcast {

Library::Library(Description description) : description_(std::move(description)) {
  if (const auto chosen = environment_variable(description_.variable)) {
    description_.files = {*chosen};
  }
  std::string reason;
  for (const std::string& file : description_.files) {
    handle_ = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    const char* text =
        ::dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread
    if (reason.empty() && text != nullptr) reason = text;
  }
  fail(description_.code, fmt::format("cannot load {}: {}", description_.title, reason), remedy());
}

Library::Symbol Library::find(const char* name) const {
  void* found = ::dlsym(handle_, name);
  if (found == nullptr) {
    fail(description_.code, fmt::format("{} is too old: it has no {}", description_.title, name),
         remedy());
  }
  return {found};
}

std::string Library::remedy() const {
  return fmt::format("{}, or set {} to its path", description_.remedy, description_.variable);
}

}  // namespace weightcast
