// A library to preload, which makes system calls misbehave as environment variables say.
//
//   FAULT_DAMAGE=N      flip a bit in each of the first N large reads from a socket
//   FAULT_FLAKY_ONE_IN=N  one in N such reads is damaged, and one in N ends its connection
//   FAULT_GARBLE=N      the same for the first N large writes to a socket
//   FAULT_FABRIC_RESET=N  libfabric's sockets fail once they have brought N bytes
//   FAULT_FABRIC_HANG=N   they fall silent then
//   FAULT_NO_ROUTE=P,Q  connecting to these ports fails
//   FAULT_WRITE_MS=N    every write to a file takes this long
//   FAULT_MKDIR_HANG=1    making a folder never returns
//   FAULT_READ_MS=N       every read from a file does
//   FAULT_SCRIBBLE=N      a byte is changed in each of the first N large writes to a file
//   FAULT_CORES=N         the process seems to have so many
//   FAULT_BUSY=1          every thread seems to be running all the time
//   FAULT_SENDFILE=N      sendfile fails with this errno; or with -1, never returns
//   FAULT_WRITE=N       the Nth write to a file, and every later one, fails with EIO
//   FAULT_HANG=N        the Nth write to a file never returns
//   FAULT_KILL=N        die just before the Nth change to the file system
//   FAULT_FREE_BYTES=N  every file system has this much room
//   FAULT_ATTRIBUTES=N  setting a mode or a time fails with this errno, as on an SMB share
//   FAULT_FUSE=1        every file system seems to be FUSE, with new inode numbers at each look
//   FAULT_COMPRESSED=1  every file seems to take a quarter of its blocks, as on ZFS
//   FAULT_LOWER=NAME    a folder of this name cannot be renamed, as in an overlay's lower layer
//   FAULT_STALE=TEXT    a path with this in it is stale, as when another NFS client has removed it
//   FAULT_STALE_AFTER=N   but only after N looks at it
//   FAULT_THREADS=N     only the first N threads can be started
//   FAULT_RECORD=PATH   append there all that is read from the network
//   FAULT_TRACE=PATH    append a line there for each write, sync and rename
//   FAULT_RENAMED=PATH  append there the new name of each file that is renamed
#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

// The replacements have to be declared as the C library declares them.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,concurrency-mt-unsafe)
namespace {

long setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

template <class Function>
Function* real(const char* name) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast): as dlsym requires
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

void append_to(const char* path_variable, std::string_view bytes) {
  const char* path = std::getenv(path_variable);
  if (path == nullptr) return;
  const int fd = ::open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (::write(fd, bytes.data(), bytes.size()) < 0) std::abort();
  ::close(fd);
}

void before(const std::string& change) {
  static std::atomic<long> changes = 0;
  if (++changes == setting("FAULT_KILL")) ::kill(::getpid(), SIGKILL);
  append_to("FAULT_TRACE", change + "\n");
}

bool is_local(int socket) {
  int domain = 0;
  socklen_t size = sizeof domain;
  return ::getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_UNIX;
}

// Runs a call that reads from a socket, for the code at `caller`.
template <class Read>
ssize_t through_fabric(void* caller, const Read& read) {
  static std::atomic<long> brought = 0;
  const long reset = setting("FAULT_FABRIC_RESET");
  const long limit = reset + setting("FAULT_FABRIC_HANG");
  Dl_info place{};
  if (limit == 0 || ::dladdr(caller, &place) == 0 ||
      std::strstr(place.dli_fname, "libfabric") == nullptr)
    return read();
  if (brought >= limit) {
    errno = reset > 0 ? ECONNRESET : EAGAIN;
    return -1;
  }
  const ssize_t got = read();
  brought += std::max<long>(got, 0);
  return got;
}

int disguised(int result, struct stat* status) {
  if (result != 0 || !S_ISREG(status->st_mode)) return result;
  static std::atomic<unsigned long> looks = 0;
  if (setting("FAULT_FUSE") > 0) status->st_ino = ++looks + static_cast<unsigned long>(::getpid());
  if (setting("FAULT_COMPRESSED") > 0) status->st_blocks /= 4;
  return result;
}

bool is_stale(int fd, const char* below) {
  static std::atomic<long> looks = 0;
  const char* text = std::getenv("FAULT_STALE");
  if (text == nullptr) return false;
  std::error_code closed;
  const auto path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), closed);
  if ((path / below).native().find(text) == std::string::npos ||
      looks++ < setting("FAULT_STALE_AFTER"))
    return false;
  errno = ESTALE;
  return true;
}

bool refuses_attributes() {
  if (setting("FAULT_ATTRIBUTES") == 0) return false;
  errno = static_cast<int>(setting("FAULT_ATTRIBUTES"));
  return true;
}

bool is_lower_folder(int folder, const char* path) {
  const char* lower = std::getenv("FAULT_LOWER");
  struct stat status{};
  return lower != nullptr && std::strcmp(lower, path) == 0 &&
         ::fstatat(folder, path, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace

extern "C" {

int fstat(int fd, struct stat* status) noexcept {
  if (is_stale(fd, "")) return -1;
  return disguised(static_cast<int>(::syscall(SYS_fstat, fd, status)), status);
}

int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
  if (is_stale(folder, path)) return -1;
  return disguised(static_cast<int>(::syscall(SYS_newfstatat, folder, path, status, flags)),
                   status);
}

int fstatfs(int fd, struct statfs* system) noexcept {
  const auto status = static_cast<int>(::syscall(SYS_fstatfs, fd, system));
  if (setting("FAULT_FUSE") > 0) system->f_type = 0x65735546;
  return status;
}

int fchmodat(int folder, const char* path, mode_t mode, int flags) noexcept {
  if (refuses_attributes()) return -1;
  return real<int(int, const char*, mode_t, int)>("fchmodat")(folder, path, mode, flags);
}

int utimensat(int folder, const char* path, const timespec* times, int flags) noexcept {
  if (times != nullptr && refuses_attributes()) return -1;
  return static_cast<int>(::syscall(SYS_utimensat, folder, path, times, flags));
}

int mkdirat(int folder, const char* name, mode_t mode) noexcept {
  while (setting("FAULT_MKDIR_HANG") > 0) ::pause();
  return static_cast<int>(::syscall(SYS_mkdirat, folder, name, mode));
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                   void* argument) noexcept {
  static std::atomic<long> started = 0;
  if (std::getenv("FAULT_THREADS") != nullptr && ++started > setting("FAULT_THREADS"))
    return EAGAIN;
  return real<int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>("pthread_create")(
      thread, attributes, run, argument);
}

int connect(int fd, const sockaddr* address, socklen_t size) {
  const char* ports = std::getenv("FAULT_NO_ROUTE");
  sockaddr_in target{};
  if (address->sa_family == AF_INET) std::memcpy(&target, address, sizeof target);
  const std::string port = "," + std::to_string(ntohs(target.sin_port)) + ",";
  if (ports != nullptr && ("," + std::string(ports) + ",").find(port) != std::string::npos) {
    errno = EHOSTUNREACH;
    return -1;
  }
  return real<decltype(connect)>("connect")(fd, address, size);
}

ssize_t recv(int fd, void* buffer, size_t size, int flags) {
  static std::atomic<long> damaged = 0;
  const ssize_t got = through_fabric(__builtin_return_address(0), [&] {
    return real<decltype(recv)>("recv")(fd, buffer, size, flags);
  });
  if (got > 0 && !is_local(fd))
    append_to("FAULT_RECORD", {static_cast<char*>(buffer), static_cast<size_t>(got)});
  if (got >= 4096 && damaged++ < setting("FAULT_DAMAGE"))
    *static_cast<unsigned char*>(buffer) ^= 1U;
  if (const long one_in = setting("FAULT_FLAKY_ONE_IN"); one_in > 0 && got >= 4096) {
    const long lot = ::random() % one_in;
    if (lot == 0) static_cast<unsigned char*>(buffer)[got / 2] ^= 1U;
    if (lot == 1) ::shutdown(fd, SHUT_RDWR);
  }
  return got;
}

ssize_t recvmsg(int fd, msghdr* message, int flags) {
  return through_fabric(__builtin_return_address(0),
                        [&] { return real<decltype(recvmsg)>("recvmsg")(fd, message, flags); });
}

ssize_t send(int fd, const void* bytes, size_t size, int flags) {
  static std::atomic<long> garbled = 0;
  if (size < 4096 || garbled++ >= setting("FAULT_GARBLE"))
    return real<decltype(send)>("send")(fd, bytes, size, flags);
  std::string copy(static_cast<const char*>(bytes), size);
  copy.front() = static_cast<char>(copy.front() + 1);
  return real<decltype(send)>("send")(fd, copy.data(), size, flags);
}

ssize_t sendfile(int socket, int file, off_t* offset, size_t size) noexcept {
  while (setting("FAULT_SENDFILE") < 0) ::pause();
  if (setting("FAULT_SENDFILE") > 0) {
    errno = static_cast<int>(setting("FAULT_SENDFILE"));
    return -1;
  }
  if (setting("FAULT_GARBLE") == 0)
    return real<ssize_t(int, int, off_t*, size_t)>("sendfile")(socket, file, offset, size);
  std::string bytes(size, '\0');
  if (::pread(file, bytes.data(), size, *offset) < 0) return -1;
  const ssize_t sent = send(socket, bytes.data(), size, MSG_NOSIGNAL);
  *offset += std::max<ssize_t>(sent, 0);
  return sent;
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  static std::atomic<long> writes = 0;
  const long number = ++writes;
  while (number == setting("FAULT_HANG")) ::pause();
  if (const long delay = setting("FAULT_WRITE_MS"); delay > 0)
    ::usleep(static_cast<useconds_t>(delay * 1000));
  if (setting("FAULT_WRITE") > 0 && number >= setting("FAULT_WRITE")) {
    errno = EIO;
    return -1;
  }
  before("write");
  if (static std::atomic<long> scribbled = 0;
      size >= 4096 && scribbled++ < setting("FAULT_SCRIBBLE")) {
    std::string copy(static_cast<const char*>(bytes), size);
    ++copy.front();
    return real<decltype(pwrite)>("pwrite")(fd, copy.data(), size, offset);
  }
  return real<decltype(pwrite)>("pwrite")(fd, bytes, size, offset);
}

ssize_t pread(int fd, void* bytes, size_t size, off_t offset) {
  if (const long delay = setting("FAULT_READ_MS"); delay > 0)
    ::usleep(static_cast<useconds_t>(delay * 1000));
  return real<decltype(pread)>("pread")(fd, bytes, size, offset);
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t* set) noexcept {
  const int status = real<int(pid_t, size_t, cpu_set_t*)>("sched_getaffinity")(pid, size, set);
  for (long core = 0; core < setting("FAULT_CORES"); ++core)
    CPU_SET(static_cast<size_t>(core), set);
  return status;
}

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  if (clock == CLOCK_THREAD_CPUTIME_ID && setting("FAULT_BUSY") > 0) clock = CLOCK_MONOTONIC;
  return static_cast<int>(::syscall(SYS_clock_gettime, clock, time));
}

int fsync(int fd) {
  before("sync");
  return real<int(int)>("fsync")(fd);
}

int syncfs(int fd) noexcept {
  before("sync");
  return real<int(int)>("syncfs")(fd);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) noexcept {
  before("rename");
  append_to("FAULT_RENAMED", std::string(to) + "\n");
  if (is_lower_folder(from_folder, from) || is_lower_folder(to_folder, to)) {
    errno = EXDEV;
    return -1;
  }
  return real<int(int, const char*, int, const char*, unsigned)>("renameat2")(from_folder, from,
                                                                              to_folder, to, flags);
}

int unlinkat(int folder, const char* path, int flags) noexcept {
  before("remove");
  return real<int(int, const char*, int)>("unlinkat")(folder, path, flags);
}

int fstatvfs(int fd, struct statvfs* system) noexcept {
  const int status = real<int(int, struct statvfs*)>("fstatvfs")(fd, system);
  if (const long free = setting("FAULT_FREE_BYTES"); free > 0) {
    system->f_bavail = static_cast<unsigned long>(free) / system->f_frsize;
  }
  return status;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,concurrency-mt-unsafe)
