#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace weightcast {

// The shell commands that run our program on another host, and that first copy it there if the host
// lacks it. A copy lives in the user's cache under its digest, so it is never stale.
class RemoteProgram {
 public:
  // `program` is GroupOptions::program. Only a path that can be read here can be copied.
  explicit RemoteProgram(std::string program);

  enum class Release : std::uint8_t { ours, any };
  // Runs a member. If the host has no program of that release, it prints kNotInstalled instead.
  [[nodiscard]] std::string run_command(Release release) const;
  static constexpr std::string_view kNotInstalled = "weightcast is not installed";

  [[nodiscard]] bool can_be_copied() const { return static_cast<bool>(file_); }
  // Keeps its standard input as the copy, if that is whole and runs. It then prints kCopied.
  [[nodiscard]] std::string copy_command() const;
  static constexpr std::string_view kCopied = "weightcast is copied";
  // That input. Throws Failure.
  [[nodiscard]] Fd open() const;

 private:
  std::string program_;
  Fd file_;  // so that the bytes stay those of `name_` if the program is upgraded meanwhile
  std::string name_;
  std::size_t size_ = 0;
};

}  // namespace weightcast
