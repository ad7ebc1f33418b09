#include "files/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "core/manifest.h"

namespace weightcast {
namespace {

constexpr std::int64_t kNanosPerSecond = 1'000'000'000;
constexpr std::uint32_t kFuse = 0x65735546;

std::int64_t to_nanoseconds(const timespec& time) {
  constexpr std::int64_t kMostSeconds = (INT64_MAX / kNanosPerSecond) - 1;
  return (std::clamp<std::int64_t>(time.tv_sec, -kMostSeconds, kMostSeconds) * kNanosPerSecond) +
         time.tv_nsec;
}

timespec to_timespec(std::int64_t nanoseconds) {
  const std::int64_t rest = nanoseconds % kNanosPerSecond;
  return {.tv_sec = (nanoseconds / kNanosPerSecond) - (rest < 0 ? 1 : 0),
          .tv_nsec = rest < 0 ? rest + kNanosPerSecond : rest};
}

Status to_status(const struct stat& raw) {
  static const uid_t kUser = ::geteuid();
  return {.device = raw.st_dev,
          .inode = raw.st_ino,
          .size = static_cast<std::uint64_t>(raw.st_size),
          .hole_bytes = static_cast<std::uint64_t>(
              std::max<off_t>(raw.st_size / 512 - raw.st_blocks, 0) * 512),
          .mtime_ns = to_nanoseconds(raw.st_mtim),
          .ctime_ns = to_nanoseconds(raw.st_ctim),
          .mode = static_cast<std::uint16_t>(raw.st_mode),
          .hard_linked = raw.st_nlink > 1,
          .ours = raw.st_uid == kUser};
}

const char* or_dot(const std::string& relative) {
  return relative.empty() ? "." : relative.c_str();
}

// Without O_NONBLOCK, a FIFO that has taken a file's place would block for ever.
int flags_to_read(Links links) {
  return O_RDONLY | O_NONBLOCK | O_CLOEXEC | (links == Links::stop ? O_NOFOLLOW : 0);
}

bool is_refusal(int number) {
  return number == EPERM || number == EACCES || number == EOPNOTSUPP || number == ENOSYS ||
         number == EINVAL;
}

bool is_absent(int number) { return number == ENOENT || number == ENOTDIR; }

// Into the kernel's cache. Unlike opening the file, it is a single request, and takes no lock.
void fetch_status(int fd, const char* relative) {
  struct statx ignored{};
  ::statx(fd, relative, AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &ignored);
}

}  // namespace

Attributes Status::attributes() const {
  return {.mode = mode & (is_directory() ? 03777U : 0777U), .mtime_ns = mtime_ns};
}

void File::raise(std::string_view action) const { fail_system(code_, errno, action, path_); }

Status File::status() const {
  struct stat raw{};
  if (::fstat(fd(), &raw) != 0) raise("examine it");
  return to_status(raw);
}

Status File::current_status() const {
  fetch_status(fd(), "");
  return status();
}

bool File::has_lasting_inode() const {
  struct statfs system{};
  return ::fstatfs(fd(), &system) != 0 || static_cast<std::uint32_t>(system.f_type) != kFuse;
}

bool File::is_version(const Status& version) const {
  const Status now = status();
  return now.same_but_for_inode(version) && (now.inode == version.inode || !has_lasting_inode());
}

bool File::read_at(std::uint64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t got = ::pread(fd(), out.data(), out.size(), static_cast<off_t>(offset));
    if (got == 0) return false;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) raise("read it");
    out = out.subspan(static_cast<std::size_t>(got));
    offset += static_cast<std::uint64_t>(got);
  }
  return true;
}

void File::write_at(std::uint64_t offset, std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t put = ::pwrite(fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) raise("write it");
    bytes = bytes.subspan(static_cast<std::size_t>(put));
    offset += static_cast<std::uint64_t>(put);
  }
}

bool File::is_hole(std::uint64_t offset, std::uint64_t length) const {
  const off_t data = ::lseek(fd(), static_cast<off_t>(offset), SEEK_DATA);
  if (data < 0) return errno == ENXIO && status().size >= offset + length;
  return static_cast<std::uint64_t>(data) >= offset + length;
}

std::optional<std::uint64_t> File::mapped_hole_bytes(std::uint64_t size) const {
  constexpr int kMostHoles = 4096;
  const auto end = static_cast<off_t>(size);
  off_t bytes = 0;
  off_t data = 0;
  for (int holes = 0; holes < kMostHoles; ++holes) {
    const off_t hole = ::lseek(fd(), data, SEEK_HOLE);
    if (hole < 0 || hole >= end) return static_cast<std::uint64_t>(bytes);
    data = ::lseek(fd(), hole, SEEK_DATA);
    if (data < 0) data = end;
    bytes += data - hole;
  }
  return std::nullopt;
}

void File::resize(std::uint64_t size) const {
  if (::ftruncate(fd(), static_cast<off_t>(size)) != 0) raise("set its size");
}

void File::allocate_up_to(std::uint64_t size) const {
  if (const std::uint64_t now = status().size; now < size)
    ::fallocate(fd(), 0, static_cast<off_t>(now), static_cast<off_t>(size - now));
}

bool File::share_blocks_of(const File& twin) const {
  constexpr std::uint64_t kMostInOneCall = 16 << 20;  // Btrfs's limit
  const std::uint64_t size = status().size;
  // The kernel's struct ends in an array of destinations, so it cannot be a member of ours.
  const std::unique_ptr<file_dedupe_range, decltype(&std::free)> range(
      static_cast<file_dedupe_range*>(
          std::calloc(1, sizeof(file_dedupe_range) + sizeof(file_dedupe_range_info))),
      std::free);
  if (!range) throw std::bad_alloc();
  range->dest_count = 1;
  file_dedupe_range_info& ours = range->info[0];
  ours.dest_fd = fd();
  for (; range->src_offset < size; range->src_offset += ours.bytes_deduped) {
    range->src_length = std::min<std::uint64_t>(kMostInOneCall, size - range->src_offset);
    ours.dest_offset = range->src_offset;
    if (::ioctl(twin.fd(), FIDEDUPERANGE, range.get()) != 0 ||
        ours.status != FILE_DEDUPE_RANGE_SAME || ours.bytes_deduped == 0)
      return false;
  }
  return true;
}

void File::bypass_page_cache() const {
  if (::fcntl(fd(), F_SETFL, O_DIRECT) != 0) raise("use direct I/O");
}

void File::start_writeback() const { ::sync_file_range(fd(), 0, 0, SYNC_FILE_RANGE_WRITE); }

void File::sync() const {
  // EINVAL: this file system has no such thing, as some have not for directories.
  if (::fsync(fd()) != 0 && errno != EINVAL) raise("write it to the disk");
}

void File::sync_file_system() const {
  if (::syncfs(fd()) != 0) raise("write it to the disk");
}

Directory Directory::open(const std::string& path, ErrorCode code) {
  Fd fd(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!fd) fail_system(code, errno, "open the folder", path);
  return {std::move(fd), path, code};
}

std::optional<Directory> Directory::subdirectory(const std::string& name) const {
  Fd fd(::openat(fd_.get(), or_dot(name), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (fd) return Directory(std::move(fd), path(name), code_);
  if (!is_absent(errno)) raise(errno, "open the folder", name);
  return std::nullopt;
}

std::string Directory::path(std::string_view relative) const { return join_path(path_, relative); }

void Directory::raise(int number, std::string_view action, std::string_view relative) const {
  fail_system(code_, number, action, path(relative));
}

FileIdentity Directory::place(const std::string& relative, Links links) const {
  refresh(relative, links);
  const auto found = status(relative, links);
  if (!found) raise(ENOENT, "examine it", relative);
  return {.kernel = kernel_identity(),
          .device = found->device,
          .inode = found->inode,
          .ctime_ns = found->ctime_ns,
          .networked = networked()};
}

bool Directory::networked() const {
  // By number, since most are missing from older kernel headers.
  constexpr auto kNetworked = std::to_array<std::uint32_t>({
      0x00006969,  // NFS
      0x00C36400,  // Ceph
      0xFF534D42,  // CIFS
      0xFE534D42,  // SMB2
      kFuse,
      0x01021997,  // 9P
      0x6B414653,  // AFS
      0x7461636F,  // OCFS2
      0x0BD00BD0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0x18031977,  // WEKA
      0xAAD7AAEA,  // PanFS
  });
  struct statfs system{};
  if (::fstatfs(fd_.get(), &system) != 0) raise(errno, "examine its file system", "");
  return std::ranges::count(kNetworked, static_cast<std::uint32_t>(system.f_type)) > 0;
}

FreeSpace Directory::free_space() const {
  struct statvfs system{};
  if (::fstatvfs(fd_.get(), &system) != 0) system = {};
  return {.bytes = system.f_blocks == 0 ? UINT64_MAX : system.f_bavail * system.f_frsize,
          .files = system.f_files == 0 ? UINT64_MAX : system.f_favail,
          .block_bytes = std::clamp<std::uint64_t>(system.f_frsize, 1, 4096),
          .capacity = system.f_blocks * system.f_frsize};
}

// NFS promises that whoever opens a file sees what others have done to it before.
void Directory::refresh(const std::string& relative, Links links) const {
  const Fd opened(::openat(fd_.get(), or_dot(relative), flags_to_read(links)));
}

std::optional<Status> Directory::status(const std::string& relative, Links links) const {
  struct stat raw{};
  const int flags = AT_EMPTY_PATH | (links == Links::stop ? AT_SYMLINK_NOFOLLOW : 0);
  if (::fstatat(fd_.get(), relative.c_str(), &raw, flags) == 0) return to_status(raw);
  if (!is_absent(errno)) raise(errno, "examine it", relative);
  return std::nullopt;
}

std::optional<Status> Directory::current_status(const std::string& relative) const {
  fetch_status(fd_.get(), relative.c_str());
  return status(relative, Links::follow);
}

std::vector<std::string> Directory::names(const std::string& relative) const {
  Fd fd(::openat(fd_.get(), or_dot(relative), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(fd ? ::fdopendir(fd.get()) : nullptr,
                                                   ::closedir);
  if (!stream) raise(errno, "list the folder", relative);
  std::ignore = fd.release();

  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* item = ::readdir(stream.get());  // NOLINT(concurrency-mt-unsafe): our own stream
    if (item == nullptr) break;
    const std::string_view name = std::data(item->d_name);
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) raise(errno, "list the folder", relative);
  std::ranges::sort(names);
  return names;
}

std::string Directory::read_link(const std::string& relative) const {
  std::array<char, limits::kPathBytes + 1> target{};
  const ssize_t size = ::readlinkat(fd_.get(), relative.c_str(), target.data(), target.size());
  if (size < 0) raise(errno, "read the link", relative);
  return {target.data(), static_cast<std::size_t>(size)};
}

bool Directory::is_readable(const std::string& relative) const {
  return ::faccessat(fd_.get(), relative.c_str(), R_OK, AT_EACCESS) == 0;
}

void Directory::require_readable(const std::string& relative) const {
  if (!is_readable(relative)) raise(errno, "read it", relative);
}

std::optional<File> Directory::open_if_there(const std::string& relative, Links links) const {
  Fd fd(::openat(fd_.get(), or_dot(relative), flags_to_read(links)));
  if (fd) return File(std::move(fd), path(relative), code_);
  if (!is_absent(errno)) raise(errno, "open it", relative);
  return std::nullopt;
}

File Directory::open_to_read(const std::string& relative, Links links) const {
  auto file = open_if_there(relative, links);
  if (!file) raise(ENOENT, "open it", relative);
  return std::move(*file);
}

File Directory::open_to_write(const std::string& relative, bool create, bool readable) const {
  const int flags =
      (readable ? O_RDWR : O_WRONLY) | O_NOFOLLOW | O_CLOEXEC | (create ? O_CREAT : 0);
  Fd fd(::openat(fd_.get(), relative.c_str(), flags, 0600));
  if (!fd && errno == ENOENT && create) {
    make_parents(relative);
    fd.reset(::openat(fd_.get(), relative.c_str(), flags, 0600));
  }
  if (!fd) raise(errno, create ? "create it" : "open it", relative);
  return {std::move(fd), path(relative), code_};
}

bool Directory::make_directory(const std::string& relative, std::uint32_t mode) const {
  if (::mkdirat(fd_.get(), relative.c_str(), mode) == 0) return true;
  if (errno != EEXIST) raise(errno, "create a folder there", parent_of(relative));
  return false;
}

void Directory::make_parents(std::string_view relative) const {
  for (std::size_t slash = relative.find('/'); slash != std::string_view::npos;
       slash = relative.find('/', slash + 1)) {
    make_directory(std::string(relative.substr(0, slash)), 0700);
  }
}

void Directory::make_link(const std::string& relative, const std::string& target) const {
  if (::symlinkat(target.c_str(), fd_.get(), relative.c_str()) != 0) {
    raise(errno, "create the link", relative);
  }
}

bool Directory::make_hard_link(const std::string& from, const std::string& to) const {
  if (::linkat(fd_.get(), from.c_str(), fd_.get(), to.c_str(), 0) == 0) return true;
  if (errno != EEXIST) raise(errno, "create the link", to);
  return false;
}

void Directory::set_mode(const std::string& relative, std::uint32_t mode) const {
  if (::fchmodat(fd_.get(), or_dot(relative), mode, 0) != 0 && !is_refusal(errno)) {
    raise(errno, "set its mode", relative);
  }
}

void Directory::set_folder_mode(const std::string& relative, std::uint32_t mode) const {
  set_mode(relative, mode | (status(relative, Links::stop).value_or(Status{}).mode & S_ISGID));
}

void Directory::set_mtime(const std::string& relative, std::int64_t mtime_ns) const {
  const std::array times{timespec{.tv_nsec = UTIME_OMIT}, to_timespec(mtime_ns)};
  if (::utimensat(fd_.get(), or_dot(relative), times.data(), AT_SYMLINK_NOFOLLOW) != 0 &&
      !is_refusal(errno)) {
    raise(errno, "set its time", relative);
  }
}

void Directory::touch() const { ::utimensat(fd_.get(), ".", nullptr, 0); }

void Directory::unlock(const std::string& relative) const {
  const auto found = status(relative, Links::stop);
  if (found && found->is_directory() && (found->mode & S_IRWXU) != S_IRWXU) {
    ::fchmodat(fd_.get(), or_dot(relative), (found->mode & 07777U) | S_IRWXU, 0);
  }
}

int Directory::try_rename(const std::string& from, const Directory& target, const std::string& to,
                          unsigned flags) const {
  return ::renameat2(fd_.get(), from.c_str(), target.fd_.get(), to.c_str(), flags) == 0 ? 0 : errno;
}

void Directory::rename(const std::string& from, const Directory& target,
                       const std::string& to) const {
  if (const int number = try_rename(from, target, to); number != 0) {
    target.raise(number, "move it into place", to);
  }
}

bool Directory::remove(const std::string& relative, bool is_directory) const {
  if (::unlinkat(fd_.get(), relative.c_str(), is_directory ? AT_REMOVEDIR : 0) == 0) return true;
  if (errno == ENOTEMPTY || errno == EEXIST) return false;
  if (errno != ENOENT) raise(errno, "remove it", relative);
  return true;
}

void Directory::remove_tree(const std::string& name, IoWatchdog& watchdog) const {
  if (!try_remove_tree(name, watchdog)) raise(ENOTEMPTY, "remove it", name);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which the length of a path bounds
bool Directory::try_remove_tree(const std::string& name, IoWatchdog& watchdog) const {
  watchdog.heartbeat();
  if (::unlinkat(fd_.get(), name.c_str(), 0) == 0) return true;
  if (errno == EBUSY && is_removed_but_open(name_of(name))) return false;
  const auto found = status(name, Links::stop);
  if (!found) return true;
  if (found->is_directory()) {
    unlock(name);
    for (const std::string& inner : names(name))
      std::ignore = try_remove_tree(join_path(name, inner), watchdog);
  }
  return remove(name, found->is_directory());
}

bool is_removed_but_open(std::string_view name) {
  const auto is = [&](std::string_view prefix, std::size_t digits) {
    return name.starts_with(prefix) && name.size() == prefix.size() + digits &&
           from_hex(name.substr(prefix.size()));
  };
  return is(".nfs", 24) || is(".fuse_hidden", 16);
}

bool is_passed_over(std::string_view name) {
  return is_reserved_name(name) || is_removed_but_open(name);
}

std::string canonical_path(const std::string& path, ErrorCode code) {
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (!error) absolute = std::filesystem::weakly_canonical(absolute, error);
  if (error) fail_system(code, error.value(), "resolve the path", path);
  return std::string(without_trailing_slashes(absolute.native()));
}

std::vector<FileIdentity> places_named_by(const std::string& path) {
  namespace fs = std::filesystem;
  constexpr std::size_t kMostLinks = 40;  // the kernel's limit
  std::vector<FileIdentity> places;
  std::error_code unreadable;
  try {
    std::vector<fs::path> ways{fs::absolute(path, unreadable)};
    for (std::size_t i = 0; i < ways.size() && i <= kMostLinks; ++i) {
      fs::path walked;
      for (const fs::path& name : fs::path(ways[i])) {
        const fs::path folder = walked;
        walked /= name;
        if (name.empty() || !fs::is_symlink(walked, unreadable)) continue;
        places.push_back(Directory::open(folder, ErrorCode::source).place(name, Links::stop));
        ways.push_back(fs::canonical(folder, unreadable) / fs::read_symlink(walked, unreadable));
      }
    }
    if (const fs::path real = fs::canonical(path, unreadable); !unreadable)
      places.push_back(
          Directory::open(real.parent_path(), ErrorCode::source).place(real.filename()));
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): then it cannot be removed either
  }
  return places;
}

}  // namespace weightcast
