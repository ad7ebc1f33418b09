#include "files/file_source.h"

#include <fcntl.h>

#include "base/fail.h"
#include "base/strings.h"
#include "files/scanner.h"

namespace weightcast {

std::string default_destination(const std::string& source, bool source_is_file) {
  if (!source_is_file) return source;
  const std::string parent(parent_of(without_trailing_slashes(source)));
  return parent.empty() ? "." : parent;
}

std::shared_ptr<FileSource> FileSource::find(const std::string& path) {
  const std::string name(without_trailing_slashes(path));
  struct stat raw{};
  if (::stat(name.c_str(), &raw) != 0) {
    if (errno != ENOENT) fail_system(ErrorCode::source, errno, "read the source", path);
    if (::lstat(name.c_str(), &raw) == 0) fail_dangling_link(path);
    return nullptr;
  }
  const bool is_file = S_ISREG(raw.st_mode);
  if (!is_file && !S_ISDIR(raw.st_mode)) {
    fail_at(ErrorCode::source, path, "the source is neither a file nor a folder",
            "save its content to a file, and send that");
  }
  // A single file keeps the name that the user gave it, even if that is a link's.
  Directory home = Directory::open(
      canonical_path(default_destination(name, is_file), ErrorCode::source), ErrorCode::source);
  const std::string relative(is_file ? name_of(name) : "");
  SourceFacts facts{.path = home.path(relative),
                    .is_file = is_file,
                    .place = home.place(relative),
                    .home = home.place(),
                    .attributes = home.status("", Links::follow).value_or(Status{}).attributes()};
  return std::make_shared<FileSource>(std::move(home), std::move(facts));
}

std::shared_ptr<FileSource> FileSource::open(const std::string& path) {
  auto source = find(path);
  if (!source) fail_system(ErrorCode::source, ENOENT, "read the source", path);
  return source;
}

void FileSource::scan(const Filter& filter, IoWatchdog& watchdog, const Warn& warn) {
  const auto take = [&](Entry entry, const Status& version, bool through_link) {
    if (through_link) reached_.push_back(home_.place(entry.path));
    listing_.append(std::move(entry));
    versions_.push_back(version);
  };
  if (facts_.is_file) {
    scan_file(home_, std::string(name_of(facts_.path)), filter, take);
  } else {
    scan_tree(home_, filter, watchdog, warn, take);
  }
}

File FileSource::open_file(EntryId listed) const {
  auto file = home_.open_if_there(listing_[listed].path, Links::follow);
  if (!file) fail_changed(listed);
  require_unchanged(listed, *file);
  ::posix_fadvise(file->fd(), 0, 0, POSIX_FADV_SEQUENTIAL);
  return std::move(*file);
}

void FileSource::require_unchanged(EntryId listed, const File& file) const {
  if (!sealed_ && !file.is_version(versions_[listed])) fail_changed(listed);
}

Content FileSource::read(const Extent& extent, std::span<char> buffer, Cursor& cursor) const {
  const File& file =
      cursor.state<OpenFiles>().source.get(extent.entry, [&] { return open_file(extent.entry); });
  const auto content = read_content(file, extent, listing_[extent.entry].sparse(), buffer);
  if (!content) fail_changed(extent.entry);
  // The seal would catch a change too, but only after everything had been sent.
  if (extent.offset > 0) require_unchanged(extent.entry, file);
  return *content;
}

void FileSource::seal(IoWatchdog& watchdog) {
  for (EntryId id = 0; id < listing_.size(); ++id) {
    watchdog.step();
    const Entry& entry = listing_[id];
    if (entry.kind == EntryKind::directory) continue;
    const Links links = entry.kind == EntryKind::file ? Links::follow : Links::stop;
    // Opening is what makes an NFS client fetch fresh attributes.
    if (facts_.home.networked && entry.kind == EntryKind::file) std::ignore = open_file(id);
    const auto now = home_.status(entry.path, links);
    if (!now || !now->same_but_for_inode(versions_[id])) fail_changed(id);
    // Only the open file tells whether its inode means anything.
    if (now->inode != versions_[id].inode && entry.kind == EntryKind::file)
      std::ignore = open_file(id);
  }
  sealed_ = true;
}

void FileSource::fail_changed(EntryId listed) const {
  fail_at(ErrorCode::source_changed, home_.path(listing_[listed].path),
          "the source changed during the transfer",
          "wait until whatever writes it has finished, then run again");
}

}  // namespace weightcast
