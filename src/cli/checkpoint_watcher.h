#pragma once

#include <filesystem>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

struct Checkpoint {
  std::string path;
  std::optional<std::int64_t> step;  // by its name
};

// Finds each checkpoint that a link or a folder comes to hold. It looks, and does not ask to be
// notified, since a network file system would not say what other hosts write.
class CheckpointWatcher {
 public:
  CheckpointWatcher(std::filesystem::path path, Seconds settle);

  // One that is new or has changed, and seems to be saved.
  std::optional<Checkpoint> poll();
  // The last that poll() has given, which is then no news if a later one is removed again.
  void mark_published() { published_ = last_; }

 private:
  struct Sighting {
    std::filesystem::path folder;
    std::map<std::filesystem::path, std::pair<std::uintmax_t, std::filesystem::file_time_type>>
        files;

    bool operator==(const Sighting&) const = default;
  };

  std::filesystem::path path_;
  Seconds settle_;
  Sighting last_;
  Sighting published_;
  std::chrono::steady_clock::time_point changed_at_;
  bool reported_ = false;  // the last
};

}  // namespace weightcast::cli
