#include "origin/exports.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {
namespace {

[[noreturn]] void fail_not_exported(const std::string& path) {
  const bool in_hub_cache = std::ranges::any_of(split(path, '/'), [](std::string_view name) {
    return name.starts_with("models--") || name.starts_with("datasets--");
  });
  fail_at(ErrorCode::source, path,
          "this is not inside a folder that the agent exports, or links out of it",
          in_hub_cache
              ? "export the whole Hugging Face cache, since its files link to blobs elsewhere in it"
              : "check the path, or start the agent with --export for the folder that holds it");
}

}  // namespace

File open_regular_file(const std::string& path,
                       const std::function<void(const std::string&)>& approve) {
  const File handle(Fd(::open(path.c_str(), O_PATH | O_CLOEXEC)), path, ErrorCode::source);
  if (handle.fd() < 0) fail_system(ErrorCode::source, errno, "read it", path);
  const std::string itself = fmt::format("/proc/self/fd/{}", handle.fd());
  if (approve) approve(std::filesystem::read_symlink(itself));
  if (!handle.status().is_file())
    fail_at(ErrorCode::source, path, "this is not a file", "check the path");
  Fd opened(::open(itself.c_str(), O_RDONLY | O_CLOEXEC));
  if (!opened) fail_system(ErrorCode::source, errno, "read it", path);
  return {std::move(opened), path, ErrorCode::source};
}

Exports::Exports(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    folders_.push_back(
        Directory::open(canonical_path(folder, ErrorCode::source), ErrorCode::source).path());
  }
}

bool Exports::holds(const std::string& canonical) const {
  const bool is_staged = std::ranges::any_of(split(canonical, '/'), is_reserved_name);
  return !is_staged && std::ranges::any_of(folders_, [&](const std::string& folder) {
    return path_below(folder, canonical).has_value();
  });
}

bool Exports::leads_inside(const std::string& path) const {
  // Through "..", a path that ends inside could still ask whether some folder outside exists.
  if (!path.starts_with('/') || path.find('\0') != std::string::npos ||
      std::ranges::count(split(path, '/'), "..") > 0)
    return false;
  try {
    return holds(canonical_path(path, ErrorCode::source));
  } catch (const Failure&) {
    return false;
  }
}

std::string Exports::locate(const std::string& path) const {
  if (leads_inside(path)) return path;
  const std::string relative = path.substr(std::min(path.find_first_not_of('/'), path.size()));
  for (const std::string& folder : folders_) {
    std::string below = join_path(folder, relative);
    if (!relative.empty() && leads_inside(below) && ::access(below.c_str(), F_OK) == 0)
      return below;
  }
  fail_not_exported(path);
}

void Exports::require_inside(const std::string& path) const {
  if (!leads_inside(path)) fail_not_exported(path);
}

File Exports::open(const std::string& path) const {
  require_inside(path);
  return open_regular_file(path, [&](const std::string& canonical) {
    if (!holds(canonical)) fail_not_exported(path);
  });
}

}  // namespace weightcast
