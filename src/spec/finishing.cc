#include "spec/finishing.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "files/file.h"

namespace weightcast {
namespace {

// The one place where a file is changed in place, so it must be ours alone, and be where it seems.
File open_in_place(const Directory& root, const std::string& path) {
  for (std::string_view part = path; !part.empty(); part = parent_of(part)) {
    const auto status = root.status(std::string(part), Links::stop);
    if (status &&
        (status->is_link() || (part == path && (!status->is_file() || status->hard_linked)))) {
      fail_at(ErrorCode::destination, root.path(part),
              "ranges would be written through a link, or into something that is no plain file",
              "remove it, or choose another targetTempPath");
    }
  }
  const bool is_new = !root.status(path, Links::stop);
  std::error_code shows_in_the_next_call;
  std::filesystem::create_directories(root.path(parent_of(path)), shows_in_the_next_call);
  File file = root.open_to_write(path, is_new);
  if (is_new) root.set_mode(path, 0666U & ~process_umask());
  return file;
}

Directory folder_of(const std::string& canonical) {
  return Directory::open(std::string(parent_of(canonical)), ErrorCode::destination);
}

}  // namespace

void place_parked_ranges(const Spec& spec, const Assignment& assignment, bool sync,
                         const WaitLimits& wait) {
  constexpr std::uint64_t kPlacingSlice = 1 << 20;
  const Directory root = Directory::open(spec.temp_path, ErrorCode::destination);
  std::vector<char> buffer;
  for (const Assignment::Target& target : assignment.targets) {
    if (target.whole) continue;
    const File file = open_in_place(root, target.file.path);
    if (file.status().size < target.file.size) file.resize(target.file.size);
    for (const Assignment::Portion& portion : target.portions) {
      const File parked = root.open_to_read(portion.parked_at);
      for (std::uint64_t at = portion.start; at < portion.end; at += buffer.size()) {
        wait.check();
        buffer.resize(std::min(kPlacingSlice, portion.end - at));
        if (!parked.read_at(at - portion.start, buffer))
          root.raise(EIO, "read it", portion.parked_at);
        file.write_at(at, buffer);
      }
    }
    if (sync) file.sync();
  }
  root.remove_tree(assignment.parking, wait.watchdog);
}

void remove_stale_parking(const Spec& spec, IoWatchdog& watchdog) {
  const Directory root = Directory::open(spec.temp_path, ErrorCode::destination);
  for (const std::string& name : root.names()) {
    if (name.starts_with(kParkingPrefix)) root.remove_tree(name, watchdog);
  }
}

bool rename_to_final(const Spec& spec, bool sync) {
  const std::string from = canonical_path(spec.temp_path, ErrorCode::destination);
  const std::string to = canonical_path(spec.final_path, ErrorCode::destination);
  std::error_code shows_in_the_next_call;
  std::filesystem::create_directories(parent_of(to), shows_in_the_next_call);
  const Directory parent = folder_of(to);
  if (folder_of(from).try_rename(std::string(name_of(from)), parent, std::string(name_of(to))) != 0)
    return false;
  if (sync) parent.open_to_read("").sync();
  return true;
}

void remove_temp(const Spec& spec, IoWatchdog& watchdog) {
  const std::string path = canonical_path(spec.temp_path, ErrorCode::destination);
  folder_of(path).remove_tree(std::string(name_of(path)), watchdog);
}

}  // namespace weightcast
