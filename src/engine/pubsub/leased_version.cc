#include "engine/pubsub/leased_version.h"

#include "base/exhaustion.h"
#include "core/limits.h"
#include "net/local_socket.h"

namespace weightcast {
namespace {

// Subscribers that work in step give up the old version within moments of each other. Waiting for
// them is worth about as long as the copy would take that is otherwise needed.
bool begin_change_when_free(SharedMemory& memory) {
  constexpr double kCopiedBytesPerSecond = 2e9;
  constexpr Seconds kLongestWait{1};
  const Seconds copy(static_cast<double>(memory.bytes().size()) / kCopiedBytesPerSecond);
  const Clock::time_point end = Clock::now() + to_duration(std::min(copy, kLongestWait));
  while (!memory.try_begin_change()) {
    if (Clock::now() >= end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace

std::shared_ptr<const LeasedVersion> LeasedVersion::take(const std::string& socket,
                                                         const TensorSelection& selection,
                                                         const LeasedVersion* earlier,
                                                         const WaitLimits& wait) {
  Fd connected = connect_locally(socket);
  if (!connected)
    throw Failure(find_exhaustion().value_or(make_error(ErrorCode::network, "it has ended", "")));
  const Channel channel(std::move(connected));
  Fd memory = receive_descriptor(channel, wait);
  const Message answer = channel.receive(limits::kMessageBytes, wait);
  if (const auto* refusal = std::get_if<msg::Refusal>(&answer)) throw Failure(refusal->error);
  const auto& [info, items, digests] = expect<msg::Lease>(answer);
  const bool is_same = earlier != nullptr && earlier->table->digest == info.table;
  LeasedVersion version{
      info, is_same ? earlier->table : std::make_shared<TensorTable>(items, info.table), digests};
  if (digests.size() != version.table->items.size()) fail_unexpected_message();
  version.offsets = is_same ? earlier->offsets : selection.place(*version.table);
  version.memory = std::make_shared<MemoryLease>(std::move(memory), version.offsets.size, info.id);
  return std::make_shared<LeasedVersion>(std::move(version));
}

void Lessor::offer(VersionPtr version) {
  const std::scoped_lock lock(offering_);
  offered_ = std::move(version);
}

VersionPtr Lessor::offered() {
  const std::scoped_lock lock(offering_);
  return offered_;
}

void Lessor::serve(const Channel& channel, Seconds timeout) {
  Fd memory;
  Message answer;
  try {
    const std::scoped_lock lock(placing_);
    const VersionPtr version = offered();
    if (!version) return;
    memory = put_in_place(*version);
    answer = msg::Lease{version->info, version->table->items, version->item_digests()};
  } catch (const std::exception&) {
    memory.reset();
    answer = msg::Refusal{current_error()};
  }
  try {
    IoWatchdog watchdog;
    send_descriptor(channel, std::exchange(memory, {}));
    channel.send(answer, WaitLimits::until_stopped(timeout, watchdog));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the subscriber has ended
  }
}

// The memory is changed if nobody reads it. Otherwise the blocks move on to a copy, and the old one
// ends with its last reader.
Fd Lessor::put_in_place(const Version& version) {
  Image& image = *version.image;
  auto memory = std::dynamic_pointer_cast<SharedMemory>(image.memory);
  if (memory->version() != version.info.id) {
    if (!begin_change_when_free(*memory))
      memory = std::dynamic_pointer_cast<SharedMemory>(allocator_->allocate(image.offsets.size));
    pool_.for_each(version.chunks.size(), helpers_, [&](std::size_t chunk) {
      if (version.chunks[chunk]) version.chunks[chunk]->put_in_place(memory);
    });
    memory->end_change(version.info.id);
    image.memory = memory;
  }
  return memory->share();
}

}  // namespace weightcast
