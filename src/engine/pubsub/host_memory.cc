#include "engine/pubsub/host_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>

#include "base/copy_bytes.h"
#include "base/exhaustion.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/system.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr std::uint64_t kVersionPageBytes = 4096;
constexpr std::uint64_t kHugePage = 2 << 20;

[[noreturn]] void fail_no_memory(std::uint64_t size, const std::string& why) {
  throw Failure(
      {.code = ErrorCode::internal,
       .host = local_host_name(),
       .cause = fmt::format("the weights need {} more of memory, and {}", format_size(size), why),
       .remedy = "give this process more memory, or take fewer tensors with `include`"});
}

[[noreturn]] void fail_refused_memory(std::uint64_t size, int number) {
  fail_no_memory(
      size,
      fmt::format("the system refuses that with {} available: {}", format_size(available_memory()),
                  number == ENOMEM ? no_memory_error().cause : system_reason(number)));
}

std::span<char> map_pages(std::uint64_t size, int flags, int file) {
  void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
  if (start == MAP_FAILED) fail_refused_memory(size, errno);
  return {static_cast<char*>(start), size};
}

Fd create_memory_file(std::uint64_t size) {
  // Passing this limit would be a signal, which ends most programs.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    fail_no_memory(size, fmt::format("ulimit -f allows {}", format_size(limit.rlim_cur)));
  Fd file(::memfd_create("weightcast", MFD_CLOEXEC));
  if (!file) fail_system(ErrorCode::internal, errno, "create shared memory", "");
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      ::fallocate(file.get(), 0, 0, kVersionPageBytes) != 0)
    fail_refused_memory(size, errno);
  return file;
}

VersionId version_in(const Fd& file) {
  VersionId version;
  return ::pread(file.get(), &version, sizeof version, 0) == sizeof version ? version : VersionId{};
}

class PrivateMemory final : public Memory {
 public:
  // A process may have only some 65,000 mappings, so small tensors are on the heap.
  explicit PrivateMemory(std::uint64_t size) {
    if (size < kHugePage) {
      small_ = std::make_unique_for_overwrite<char[]>(size);  // NOLINT(*-avoid-c-arrays)
      bytes_ = {small_.get(), size};
    } else {
      bytes_ = large_.emplace(size, MAP_PRIVATE | MAP_ANONYMOUS).bytes;
      ::madvise(bytes_.data(), size, MADV_HUGEPAGE);
    }
  }

  [[nodiscard]] std::span<char> bytes() const override { return bytes_; }
  void fill(std::uint64_t offset, std::span<const char> bytes) override {
    copy_bytes(bytes, bytes_.subspan(offset));
  }

 private:
  std::unique_ptr<char[]> small_;  // NOLINT(*-avoid-c-arrays): a vector would clear it
  std::optional<Mapping> large_;
  std::span<char> bytes_;
};

}  // namespace

std::shared_ptr<Memory> PrivateAllocator::allocate(std::uint64_t size) {
  require(size);
  return std::make_shared<PrivateMemory>(size);
}

std::shared_ptr<void> PrivateAllocator::allocate_patch(std::size_t size) {
  constexpr std::size_t kCacheLine = 64;
  const std::scoped_lock lock(cutting_);
  std::shared_ptr<Memory> slab = slab_.lock();
  if (!slab || slab_used_ + size > kHugePage) {
    slab_ = slab = PrivateAllocator::allocate(kHugePage);
    slab_used_ = 0;
  }
  const std::size_t at =
      std::exchange(slab_used_, slab_used_ + ((size + kCacheLine - 1) / kCacheLine * kCacheLine));
  return {slab, &slab->bytes()[at]};
}

void PrivateAllocator::require(std::uint64_t size) {
  constexpr std::uint64_t kMostGranted = 256 << 20;
  const auto wanted = static_cast<std::int64_t>(size);
  if (granted_.fetch_sub(wanted) >= wanted) return;
  granted_ = 0;
  const std::uint64_t available = available_memory();
  if (size > available)
    fail_no_memory(size, fmt::format("only {} is available", format_size(available)));
  granted_ = static_cast<std::int64_t>(std::min((available - size) / 4, kMostGranted));
}

std::shared_ptr<Memory> SharedAllocator::allocate(std::uint64_t size) {
  require(size);
  return std::make_shared<SharedMemory>(size);
}

Mapping::Mapping(std::uint64_t size, int flags, int file) : bytes(map_pages(size, flags, file)) {}

Mapping::~Mapping() { ::munmap(bytes.data(), bytes.size()); }

SharedMemory::SharedMemory(std::uint64_t size)
    : file_(create_memory_file(kVersionPageBytes + size)),
      mapping_(kVersionPageBytes + size, MAP_SHARED, file_.get()) {}

std::span<char> SharedMemory::bytes() const { return mapping_.bytes.subspan(kVersionPageBytes); }

// Not through the mapping, where the lack of a page would be a SIGBUS.
void SharedMemory::fill(std::uint64_t offset, std::span<const char> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = ::pwrite(file_.get(), &bytes[done], bytes.size() - done,
                                     static_cast<off_t>(kVersionPageBytes + offset + done));
    if (written < 0 && errno != EINTR) fail_refused_memory(this->bytes().size() - offset, errno);
    done += static_cast<std::size_t>(std::max<ssize_t>(written, 0));
  }
}

VersionId SharedMemory::version() const { return version_in(file_); }

bool SharedMemory::try_begin_change() {
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0) return false;
  std::memset(mapping_.bytes.data(), 0, sizeof(VersionId));
  return true;
}

void SharedMemory::end_change(VersionId version) {
  std::memcpy(mapping_.bytes.data(), &version, sizeof version);
  ::flock(file_.get(), LOCK_UN);
}

// A lock belongs to an opening of the file, and this is the only way to open it again.
Fd SharedMemory::share() const {
  const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
  Fd shared(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!shared || ::flock(shared.get(), LOCK_SH | LOCK_NB) != 0)
    fail_system(ErrorCode::internal, errno, "share memory", path);
  return shared;
}

MemoryLease::MemoryLease(Fd shared, std::uint64_t size, VersionId version)
    : file_(std::move(shared)),
      mapping_(kVersionPageBytes + size, MAP_PRIVATE | MAP_NORESERVE, file_.get()),
      version_(version) {}

std::span<const char> MemoryLease::bytes() const {
  return mapping_.bytes.subspan(kVersionPageBytes);
}

void MemoryLease::release() const { ::flock(file_.get(), LOCK_UN); }

bool MemoryLease::reacquire() const {
  if (::flock(file_.get(), LOCK_SH | LOCK_NB) == 0 && version_in(file_) == version_) return true;
  release();
  return false;
}

}  // namespace weightcast
