// System calls on files, with errors that name the path. Everything here blocks, and throws Failure
// with the code that the Directory was opened with. Any number of threads may share one object.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/io_watchdog.h"
#include "core/file_identity.h"
#include "core/manifest.h"

namespace weightcast {

struct Status {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::uint64_t hole_bytes = 0;
  std::int64_t mtime_ns = 0;
  std::int64_t ctime_ns = 0;
  std::uint16_t mode = 0;  // with the type bits
  bool hard_linked = false;
  bool ours = false;  // this user owns it

  [[nodiscard]] bool is_file() const { return S_ISREG(mode); }
  [[nodiscard]] bool is_directory() const { return S_ISDIR(mode); }
  [[nodiscard]] bool is_link() const { return S_ISLNK(mode); }
  [[nodiscard]] Attributes attributes() const;
  // Whether both describe one file with, as far as the file system can tell, the same content.
  [[nodiscard]] bool same_version(const Status& other) const {
    return inode == other.inode && same_but_for_inode(other);
  }
  [[nodiscard]] bool same_but_for_inode(const Status& other) const {
    return size == other.size && mtime_ns == other.mtime_ns && ctime_ns == other.ctime_ns;
  }
};

enum class Links : std::uint8_t { follow, stop };

class File {
 public:
  File(Fd fd, std::string path, ErrorCode code)
      : fd_(std::move(fd)), path_(std::move(path)), code_(code) {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] Status status() const;
  // From the server, where a network file system would otherwise answer from its cache.
  [[nodiscard]] Status current_status() const;
  // False under FUSE: gcsfuse and Mountpoint make inode numbers up, anew for each node and lookup.
  [[nodiscard]] bool has_lasting_inode() const;
  [[nodiscard]] bool is_version(const Status& version) const;
  // False if the file ends first.
  [[nodiscard]] bool read_at(std::uint64_t offset, std::span<char> out) const;
  void write_at(std::uint64_t offset, std::span<const char> bytes) const;
  [[nodiscard]] bool is_hole(std::uint64_t offset, std::uint64_t length) const;
  // By the file system's map of the file. Empty if it has too many pieces to walk.
  [[nodiscard]] std::optional<std::uint64_t> mapped_hole_bytes(std::uint64_t size) const;
  void resize(std::uint64_t size) const;
  // Makes the file this long, with blocks behind it, where the file system can. A failure shows in
  // the writes that follow.
  void allocate_up_to(std::uint64_t size) const;
  // Has the file system keep one copy of the blocks that are the same in both. The kernel compares
  // them, and a later write to either file goes to new blocks. False if it cannot.
  [[nodiscard]] bool share_blocks_of(const File& twin) const;
  // Turns on direct I/O, for which offsets, lengths and buffers must be whole pages.
  void bypass_page_cache() const;
  // Asks the kernel to start writing, so that a later sync() has little left to wait for.
  void start_writeback() const;
  void sync() const;
  void sync_file_system() const;

 private:
  [[noreturn]] void raise(std::string_view action) const;

  Fd fd_;
  std::string path_;
  ErrorCode code_;
};

struct FreeSpace {
  std::uint64_t bytes = 0;
  std::uint64_t files = 0;
  std::uint64_t block_bytes = 1;
  std::uint64_t capacity = 0;  // in bytes; 0 where the file system does not say
};

// Paths are relative to the directory, which keeps its meaning when it is renamed; "" is the
// directory itself. Links::stop is about a path's last name only: the caller gives digests for the
// rest.
class Directory {
 public:
  static Directory open(const std::string& path, ErrorCode code);
  // Empty if there is no directory of that name. Never follows a link.
  [[nodiscard]] std::optional<Directory> subdirectory(const std::string& name) const;

  // For messages.
  [[nodiscard]] std::string path(std::string_view relative = {}) const;
  [[nodiscard]] FileIdentity place(const std::string& relative = {},
                                   Links links = Links::follow) const;
  [[nodiscard]] bool networked() const;
  // Unlimited where the file system does not say.
  [[nodiscard]] FreeSpace free_space() const;

  // Makes an NFS client drop what it has cached of a file's status, or of which names a folder has
  // and lacks. A failure is ignored.
  void refresh(const std::string& relative = {}, Links links = Links::stop) const;
  // Empty if nothing is there.
  [[nodiscard]] std::optional<Status> status(const std::string& relative, Links links) const;
  // As File::current_status. It follows links.
  [[nodiscard]] std::optional<Status> current_status(const std::string& relative) const;
  // Sorted, without "." and "..".
  [[nodiscard]] std::vector<std::string> names(const std::string& relative = {}) const;
  [[nodiscard]] std::string read_link(const std::string& relative) const;
  [[nodiscard]] bool is_readable(const std::string& relative) const;
  void require_readable(const std::string& relative) const;

  // Empty if nothing is there.
  [[nodiscard]] std::optional<File> open_if_there(const std::string& relative, Links links) const;
  [[nodiscard]] File open_to_read(const std::string& relative, Links links = Links::stop) const;
  // With `create`, also makes the file and the folders above it, for this user alone. The result
  // can be read too if it is `readable`.
  [[nodiscard]] File open_to_write(const std::string& relative, bool create,
                                   bool readable = false) const;

  // False if it was there already.
  bool make_directory(const std::string& relative, std::uint32_t mode) const;
  void make_parents(std::string_view relative) const;
  void make_link(const std::string& relative, const std::string& target) const;
  // Gives `from` a second name. False if that is taken.
  bool make_hard_link(const std::string& from, const std::string& to) const;
  // These do nothing where they are not allowed: on another user's file, and on mounts that have
  // one mode for all, such as SMB shares and buckets. A folder keeps the set-group-ID bit that it
  // has inherited, which is how a team shares a tree.
  void set_mode(const std::string& relative, std::uint32_t mode) const;
  void set_folder_mode(const std::string& relative, std::uint32_t mode) const;
  void set_mtime(const std::string& relative, std::int64_t mtime_ns) const;
  // Sets the time by the file system's own clock. A failure is ignored.
  void touch() const;
  // Lets the owner add and remove names in a folder. A failure shows in what is tried next.
  void unlock(const std::string& relative) const;

  // Returns 0 or the errno, which callers act on. `flags` are those of renameat2.
  [[nodiscard]] int try_rename(const std::string& from, const Directory& target,
                               const std::string& to, unsigned flags = 0) const;
  void rename(const std::string& from, const Directory& target, const std::string& to) const;
  // False if a folder is not empty. What is already gone counts as removed.
  bool remove(const std::string& relative, bool is_directory) const;
  // Never follows a link.
  void remove_tree(const std::string& name, IoWatchdog& watchdog) const;
  // Removes all that it can. False if something is left, as an open file is on NFS.
  [[nodiscard]] bool try_remove_tree(const std::string& name, IoWatchdog& watchdog) const;

  [[noreturn]] void raise(int number, std::string_view action, std::string_view relative) const;

 private:
  Directory(Fd fd, std::string path, ErrorCode code)
      : fd_(std::move(fd)), path_(std::move(path)), code_(code) {}

  Fd fd_;
  std::string path_;
  ErrorCode code_;
};

// Absolute, with links resolved as far as the path exists, and no trailing slash.
std::string canonical_path(const std::string& path, ErrorCode code);

// What is at `path`, and each link on the way there. What cannot be examined is left out.
std::vector<FileIdentity> places_named_by(const std::string& path);

// NFS and FUSE give such a name to a file that has been removed while it is open, and remove it
// themselves once it is closed. Until then nobody else can.
bool is_removed_but_open(std::string_view name);
// Such a file, or one of our own: neither is the user's.
bool is_passed_over(std::string_view name);

// The folder that fsck keeps at the top of a file system.
inline constexpr std::string_view kLostAndFound = "lost+found";

}  // namespace weightcast
