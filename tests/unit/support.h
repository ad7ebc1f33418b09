// What the unit tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <sstream>
#include <string>

#include "core/manifest.h"
#include "weightcast/error.h"

namespace weightcast {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The error that `action` throws. The test fails if it throws none.
inline Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.error();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

inline Entry file(std::string path, std::uint64_t size = 1, Rank owner = 0) {
  return {.path = std::move(path), .owner = owner, .size = size};
}

inline Entry folder(std::string path) {
  return {.path = std::move(path), .kind = EntryKind::directory};
}

inline Entry link_to(std::string path, std::string target) {
  return {.path = std::move(path), .kind = EntryKind::link, .target = std::move(target)};
}

inline Manifest manifest_of(std::initializer_list<Entry> entries) {
  Manifest manifest;
  for (const Entry& entry : entries) manifest.append(entry);
  return manifest;
}

inline std::string content_of(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

// A folder that lasts for one test.
class Scratch {
 public:
  Scratch() : root_(std::filesystem::temp_directory_path() / "weightcast-test-XXXXXX") {
    if (::mkdtemp(root_.data()) == nullptr) throw std::runtime_error("no temporary folder");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  std::string operator/(const std::string& relative) const { return root_ + "/" + relative; }

  void write(const std::string& relative, const std::string& content) const {
    std::filesystem::create_directories(std::filesystem::path(*this / relative).parent_path());
    std::ofstream(*this / relative, std::ios::binary) << content;
  }

  [[nodiscard]] std::string read(const std::string& relative) const {
    return content_of(*this / relative);
  }

 private:
  std::string root_;
};

}  // namespace weightcast
