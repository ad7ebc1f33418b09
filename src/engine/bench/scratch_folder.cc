#include "engine/bench/scratch_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "base/strings.h"
#include "base/system.h"
#include "base/threads.h"
#include "base/wait_limits.h"
#include "core/parallelism.h"
#include "member/job_runner.h"
#include "store/synthetic.h"

namespace weightcast {
namespace {

constexpr std::uint64_t kBenchBlock = 1 << 20;
constexpr std::uint64_t kBlocksPerWriteback = 8;

// The process's id follows. Only processes that share this prefix can tell whether it still runs.
std::string workbench_prefix() {
  return fmt::format(".weightcast-bench-{:016x}-", namespace_identity("pid"));
}

void remove_abandoned(const Directory& parent, IoWatchdog& watchdog) {
  const std::string prefix = workbench_prefix();
  for (const std::string& name : parent.names()) {
    if (!name.starts_with(prefix)) continue;
    const auto pid =
        parse_unsigned(split(std::string_view(name).substr(prefix.size()), '-').front());
    const auto status = parent.status(name, Links::stop);
    if (!pid || !status || !status->ours || ::kill(static_cast<pid_t>(*pid), 0) == 0 ||
        errno != ESRCH)
      continue;
    try {
      parent.remove_tree(name, watchdog);
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the rank next door is at it too
    }
  }
}

// Several threads take the blocks in turn, as a transfer's would.
void for_each_block(std::uint64_t size, IoWatchdog& watchdog,
                    const std::function<void(std::uint64_t block, std::span<char>)>& visit) {
  in_parallel(disk_workers(usable_cores(), {}), (size + kBenchBlock - 1) / kBenchBlock,
              [&](std::uint64_t block, std::vector<char>& buffer) {
                watchdog.step();
                buffer.resize(std::min(kBenchBlock, size - (block * kBenchBlock)));
                visit(block, buffer);
              });
}

// What one rank's file holds: noise, or the file `sample` over and over. Thread-safe.
class Filling {
 public:
  Filling(const Directory& own, const std::string& sample, Rank rank)
      : own_(own), name_(sample), rank_(rank) {
    if (!sample.empty()) sample_bytes_ = sample_.emplace(own.open_to_read(sample)).status().size;
  }

  void fill(std::uint64_t block, std::span<char> bytes) const {
    if (!sample_) {
      fill_synthetic(bytes, (block * limits::kMembers) + rank_);
      return;
    }
    for (std::uint64_t at = (block + rank_) * kBenchBlock % sample_bytes_; !bytes.empty(); at = 0) {
      const auto part = bytes.first(std::min<std::uint64_t>(bytes.size(), sample_bytes_ - at));
      if (!sample_->read_at(at, part)) own_.raise(EIO, "read it", name_);
      bytes = bytes.subspan(part.size());
    }
  }

 private:
  const Directory& own_;
  std::string name_;
  Rank rank_;
  std::optional<File> sample_;
  std::uint64_t sample_bytes_ = 0;
};

}  // namespace

ScratchFolder::ScratchFolder(const std::string& parent, const BlockingClient::Limits& limits,
                             Seconds timeout)
    : limits_(limits),
      timeout_(timeout),
      name_(fmt::format("{}{}-{:x}", workbench_prefix(), ::getpid(), random_number())) {
  struct Made {
    std::optional<Directory> parent;
    std::optional<Directory> own;
    std::uint64_t free_bytes = 0;
    FileIdentity place;
  };
  const auto made = std::make_shared<Made>();
  wait_for(
      [made, parent, name = name_](IoWatchdog& watchdog) {
        const Directory& above = made->parent.emplace(Directory::open(
            canonical_path(parent, ErrorCode::destination), ErrorCode::destination));
        remove_abandoned(above, watchdog);
        made->free_bytes = above.free_space().bytes;
        made->place = above.place();
        above.make_directory(name, 0700);
        made->own = Directory::open(above.path(name), ErrorCode::destination);
      },
      false);
  // NOLINTBEGIN(bugprone-unchecked-optional-access): set just above
  parent_ = {made, &*made->parent};
  own_ = {made, &*made->own};
  // NOLINTEND(bugprone-unchecked-optional-access)
  free_bytes_ = made->free_bytes;
  // Two machines cannot tell whether they see one network file system, so they assume it.
  disk_ = made->place.networked ? 0 : chain({made->place.kernel}, {made->place.device}).low;
}

ScratchFolder::~ScratchFolder() {
  try {
    wait_for([parent = parent_,
              name = name_](IoWatchdog& watchdog) { parent->remove_tree(name, watchdog); },
             false);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next benchmark removes it
  }
}

void ScratchFolder::wait_for(std::function<void(IoWatchdog&)> work, bool interruptible) const {
  const auto watchdog = std::make_shared<IoWatchdog>();
  auto result = start_detached([watchdog, work = std::move(work)] { work(*watchdog); });
  std::exception_ptr interruption;
  std::uint64_t heartbeats = 0;
  for (Stopwatch stopwatch;
       result.wait_for(WaitLimits::kCheckPeriod) != std::future_status::ready;) {
    if (std::exchange(heartbeats, watchdog->heartbeats()) != watchdog->heartbeats()) stopwatch = {};
    if (const Seconds timeout = disk_timeout(*watchdog, timeout_); stopwatch.lap() > timeout) {
      Error error = stuck_disk_error(timeout);
      error.path = own_ ? own_->path() : "";
      throw Failure(error);
    }
    try {
      if (interruptible) limits_.check();
    } catch (const Failure&) {
      interruption = std::current_exception();
      watchdog->stop();
    }
  }
  if (interruption) std::rethrow_exception(interruption);
  result.get();
}

Seconds ScratchFolder::on_disk(const Work& work) const {
  const Clock::time_point began = Clock::now();
  wait_for([own = own_, work](IoWatchdog& watchdog) { work(*own, watchdog); }, true);
  return Clock::now() - began;
}

void ScratchFolder::copy_in(const std::string& path, const std::string& name,
                            std::uint64_t most) const {
  on_disk([=](const Directory& own, IoWatchdog& watchdog) {
    const std::string real = canonical_path(path, ErrorCode::source);
    const File from = Directory::open("/", ErrorCode::source).open_to_read(real.substr(1));
    if (!from.status().is_file() || from.status().size == 0) {
      fail_at(ErrorCode::usage, path, "this is not a file of weights",
              "give --weights one file, such as a model's model.safetensors");
    }
    const File to = own.open_to_write(name, true);
    for_each_block(std::min(from.status().size, most), watchdog,
                   [&](std::uint64_t block, std::span<char> bytes) {
                     if (!from.read_at(block * kBenchBlock, bytes))
                       fail_at(ErrorCode::source_changed, path, "it has become shorter",
                               "run this again");
                     to.write_at(block * kBenchBlock, bytes);
                   });
  });
}

Seconds ScratchFolder::write(const std::string& name, std::uint64_t size, Rank seed) const {
  return on_disk([=, sample = sample_](const Directory& own, IoWatchdog& watchdog) {
    const Filling filling(own, sample, seed);
    const File file = own.open_to_write(name, true);
    for_each_block(size, watchdog, [&](std::uint64_t block, std::span<char> bytes) {
      filling.fill(block, bytes);
      file.write_at(block * kBenchBlock, bytes);
      if ((block + 1) % kBlocksPerWriteback == 0) file.start_writeback();
    });
    const auto flushing = watchdog.flush();
    file.sync();
  });
}

Seconds ScratchFolder::read(const std::string& name) const {
  return on_disk([=](const Directory& own, IoWatchdog& watchdog) {
    const File file = own.open_to_read(name);
    for_each_block(file.status().size, watchdog, [&](std::uint64_t block, std::span<char> bytes) {
      if (!file.read_at(block * kBenchBlock, bytes)) own.raise(EIO, "read it", name);
    });
  });
}

void ScratchFolder::make_hollow(const std::string& name, std::uint64_t size) const {
  on_disk([=](const Directory& own, IoWatchdog&) { own.open_to_write(name, true).resize(size); });
}

void ScratchFolder::forget(const std::string& name) const {
  on_disk([=](const Directory& own, IoWatchdog&) {
    ::posix_fadvise(own.open_to_read(name).fd(), 0, 0, POSIX_FADV_DONTNEED);
  });
}

std::uint64_t ScratchFolder::count_wrong(const std::string& name, std::uint64_t size,
                                         Rank seed) const {
  const auto wrong = std::make_shared<std::atomic<std::uint64_t>>(0);
  on_disk([=, sample = sample_](const Directory& own, IoWatchdog& watchdog) {
    const Filling filling(own, sample, seed);
    const auto file = own.open_if_there(name, Links::stop);
    const std::uint64_t found = file ? file->status().size : 0;
    *wrong = std::max(size, found) - std::min(size, found);
    for_each_block(
        std::min(size, found), watchdog, [&](std::uint64_t block, std::span<char> bytes) {
          std::vector<char> expected(bytes.size());
          filling.fill(block, expected);
          if (!file->read_at(block * kBenchBlock, bytes)) own.raise(EIO, "read it", name);
          if (std::ranges::equal(bytes, expected)) return;
          *wrong += std::inner_product(bytes.begin(), bytes.end(), expected.begin(),
                                       std::uint64_t{0}, std::plus<>(), std::not_equal_to<>());
        });
  });
  return *wrong;
}

void ScratchFolder::remove(const std::string& name) const {
  on_disk([=](const Directory& own, IoWatchdog& watchdog) { own.remove_tree(name, watchdog); });
}

}  // namespace weightcast
