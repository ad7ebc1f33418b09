#include "origin/folder_origin.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"
#include "files/file_source.h"
#include "files/scanner.h"
#include "origin/base_search.h"
#include "origin/flat_listing.h"

namespace weightcast {
namespace {

std::string version_of(const Status& status, bool with_inode = true) {
  return fmt::format("{:x} {:x} {:x}", with_inode ? status.inode : 0, status.mtime_ns,
                     status.ctime_ns);
}

bool has_version(const File& file, const Status& status, const Pin& pin) {
  const auto after_inode = [](const std::string& version) {
    return version.substr(std::min(version.find(' '), version.size()));
  };
  return version_of(status) == pin.version || version_of(status, false) == pin.version ||
         (after_inode(version_of(status)) == after_inode(pin.version) && status.size == pin.size &&
          !file.has_lasting_inode());
}

class FolderReader final : public OriginReader {
 public:
  FolderReader(std::string root, std::shared_ptr<const Exports> exports, bool versioned = true)
      : root_(std::move(root)), exports_(std::move(exports)), versioned_(versioned) {}

  void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
            const WaitLimits& wait) override {
    for (const Stretch& stretch : stretches) {
      const std::string path = join_path(root_, stretch.pin.key);
      std::optional<File> file;
      std::uint64_t offset = stretch.offset;
      std::size_t left = stretch.lengths.size();
      for (const std::uint32_t length : stretch.lengths) {
        wait.check();
        buffer_.resize(length);
        {
          const auto using_disk = wait.watchdog.use_disk();
          wait.watchdog.heartbeat();
          if (!file) file = exports_ ? exports_->open(path) : open_regular_file(path);
          if (!file->read_at(offset, buffer_)) fail_replaced(path);
          // The last look vouches for the whole stretch, so it must not come from a cache.
          const bool is_last = --left == 0;
          if (versioned_ &&
              !has_version(*file, is_last ? file->current_status() : file->status(), stretch.pin))
            fail_replaced(path);
        }
        take({part == Part::bytes ? buffer_ : std::span<const char>(), digest_of(buffer_)});
        offset += length;
      }
    }
  }

 private:
  std::string root_;
  std::shared_ptr<const Exports> exports_;
  bool versioned_;
  std::vector<char> buffer_;
};

class FolderOrigin final : public Origin {
 public:
  FolderOrigin(const std::string& path, std::shared_ptr<const Exports> exports)
      : Origin(path), exports_(std::move(exports)) {}

  [[nodiscard]] std::string identity() const override { return std::filesystem::absolute(name()); }
  [[nodiscard]] std::size_t usual_streams() const override { return 8; }

  [[nodiscard]] std::optional<FileIdentity> place() const override {
    try {
      return FileSource::open(name())->facts().place;
    } catch (const Failure&) {
      return std::nullopt;  // this member gets the files from those that see them
    }
  }

  std::shared_ptr<BaseIndex> find_base(const BaseSample& sample, const WaitLimits& wait) override {
    return exports_ ? search_base(exports_, name(), sample, wait) : nullptr;
  }

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    const auto using_disk = wait.watchdog.use_disk();
    if (!exports_ && std::ranges::count(name(), '/') == 1 && !name().starts_with('/') &&
        !name().starts_with('.') && !FileSource::find(name())) {
      fail_at(ErrorCode::source, name(), "cannot read the source: " + system_reason(ENOENT),
              "check the path; a repository on Hugging Face is written hf://" + name());
    }
    const SourceFacts facts = FileSource::open(name())->facts();
    const Directory home =
        Directory::open(default_destination(facts.path, facts.is_file), ErrorCode::source);
    if (!facts.is_file && !selection.only.empty()) return list_only(home, selection.only, wait);
    Catalog catalog{.replicas = {{}}, .single_file = facts.is_file, .has_modes = true};
    // A version is also the key of receipts, which should outlive the mount.
    const bool with_inode =
        !home.networked() || !home.is_readable(".") || home.open_to_read("").has_lasting_inode();
    const auto take = [&](Entry entry, const Status& status, bool through_link) {
      wait.check();
      if (through_link && exports_) exports_->require_inside(home.path(entry.path));
      if (through_link && !exports_) catalog.reached.push_back(home.place(entry.path));
      Pin pin;
      if (entry.kind == EntryKind::file)
        pin = {.key = facts.is_file ? "" : entry.path,
               .version = version_of(status, with_inode),
               .size = entry.size};
      catalog.append(std::move(entry), std::move(pin));
    };
    if (facts.is_file) {
      scan_file(home, std::string(name_of(facts.path)), selection.filter(), take);
    } else {
      catalog.root = facts.attributes;
      scan_tree(home, selection.filter(), wait.watchdog, selection.warn, take);
    }
    return catalog;
  }

  std::unique_ptr<OriginReader> open() override {
    return std::make_unique<FolderReader>(name(), exports_);
  }

 private:
  [[nodiscard]] Catalog list_only(const Directory& home, const std::vector<std::string>& paths,
                                  const WaitLimits& wait) const {
    std::vector<ListedFile> files;
    for (const std::string& path : paths) {
      wait.check();
      wait.watchdog.heartbeat();
      check_entry({.path = path});
      if (exports_) exports_->require_inside(home.path(path));
      const auto status = home.current_status(path);
      if (status && status->is_file())
        files.push_back(
            {path, {.key = path, .version = version_of(*status), .size = status->size}});
    }
    return catalog_of(std::move(files), {}, name());
  }
  std::shared_ptr<const Exports> exports_;
};

}  // namespace

std::shared_ptr<Origin> make_folder_origin(const std::string& path,
                                           std::shared_ptr<const Exports> exports) {
  return std::make_shared<FolderOrigin>(std::string(without_trailing_slashes(path)),
                                        std::move(exports));
}

std::unique_ptr<OriginReader> open_unversioned_folder(std::string path) {
  return std::make_unique<FolderReader>(std::move(path), nullptr, false);
}

}  // namespace weightcast
