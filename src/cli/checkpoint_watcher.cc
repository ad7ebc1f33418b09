#include "checkpoint_watcher.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace weightcast::cli {
namespace {

namespace fs = std::filesystem;

// Of 100, step-100, global_step_100 or checkpoint-100. Not of text_encoder_2 or rank0, which are
// parts of one checkpoint.
std::optional<std::int64_t> step_in(const fs::path& folder) {
  const std::string name = folder.filename();
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const std::string_view word =
      std::string_view(name).substr(0, name.find_last_not_of("-_=0123456789") + 1);
  const auto ends_in = [&](std::string_view ending) { return word.ends_with(ending); };
  std::int64_t step = 0;
  const bool names_a_step =
      digits == 0 || word == "v" ||
      std::ranges::any_of(std::array{"step", "checkpoint", "ckpt", "iter", "epoch", "version"},
                          ends_in);
  const bool has_number =
      std::from_chars(name.data() + digits, name.data() + name.size(), step).ec == std::errc();
  return names_a_step && has_number && !name.starts_with('.') ? std::optional(step) : std::nullopt;
}

fs::path newest_in(const fs::path& folder) {
  std::pair<std::optional<std::int64_t>, fs::path> newest{std::nullopt, folder};
  if (!fs::is_directory(folder)) return folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const auto step = step_in(entry.path());
    if (step > newest.first && entry.is_directory()) newest = {step, entry.path()};
  }
  return newest.second;
}

}  // namespace

CheckpointWatcher::CheckpointWatcher(fs::path path, Seconds settle)
    : path_(std::move(path)), settle_(settle) {
  if (!path_.has_filename()) path_ = path_.parent_path();  // or a link would not be seen as one
}

std::optional<Checkpoint> CheckpointWatcher::poll() try {
  const fs::path target = fs::canonical(path_);
  const bool is_link = fs::is_symlink(path_);
  Sighting now{is_link && step_in(target) ? target : newest_in(target)};
  const auto note = [&](const fs::directory_entry& entry) {
    if (entry.is_regular_file())
      now.files[entry.path()] = {entry.file_size(), entry.last_write_time()};
  };
  if (fs::is_directory(now.folder)) {
    std::ranges::for_each(fs::recursive_directory_iterator(now.folder), note);
  } else {
    note(fs::directory_entry(now.folder));
  }
  // A link is pointed at a checkpoint once that is saved.
  const bool was_linked = now.folder != last_.folder && now.folder == target && is_link;
  const auto time = std::chrono::steady_clock::now();
  if (std::exchange(last_, now) != now) {
    changed_at_ = time;
    reported_ = false;
  }
  if (reported_ || now == published_ || now.files.empty() ||
      (!was_linked && time - changed_at_ < settle_))
    return std::nullopt;
  reported_ = true;
  return Checkpoint{now.folder, step_in(now.folder)};
} catch (const fs::filesystem_error& error) {
  // It is not there yet, or is being replaced.
  if (error.code() == std::errc::no_such_file_or_directory) return std::nullopt;
  throw Failure({.code = ErrorCode::source,
                 .path = error.path1().empty() ? path_ : error.path1(),
                 .cause = "cannot watch this: " + error.code().message(),
                 .remedy = "check the path and its permissions"});
}

}  // namespace weightcast::cli
