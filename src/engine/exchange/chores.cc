#include "engine/exchange/chores.h"

namespace weightcast {
namespace {

// Long enough to hide the trip through the loop, and short enough to keep the pipeline full.
constexpr std::uint64_t kBytesPerJob = 4 << 20;
constexpr std::size_t kItemsPerJob = 256;

Chores::Taken take_all(const Depot& depot, const ChunkList& chunks, Activity& activity) {
  Cursor cursor;
  Chores::Taken taken;
  for (const ChunkId chunk : chunks) {
    activity.step();
    const Depot::Origin origin = depot.take_locally(chunk, cursor);
    if (origin == Depot::Origin::found) taken.found.push_back(chunk);
    if (origin == Depot::Origin::own) taken.own.push_back(chunk);
    if (origin == Depot::Origin::nowhere) taken.missing.push_back(chunk);
  }
  return taken;
}

// Takes from the front until the job has enough to do.
std::vector<std::uint32_t> pop_job(std::deque<std::uint32_t>& queue,
                                   const std::function<std::uint64_t(std::uint32_t)>& bytes_of) {
  std::vector<std::uint32_t> items;
  for (std::uint64_t bytes = 0;
       !queue.empty() && bytes < kBytesPerJob && items.size() < kItemsPerJob; queue.pop_front()) {
    items.push_back(queue.front());
    bytes += bytes_of(queue.front());
  }
  return items;
}

}  // namespace

Chores::Chores(Background& background, std::shared_ptr<Depot> depot, std::size_t workers,
               Handlers handlers)
    : background_(background),
      depot_(std::move(depot)),
      workers_(workers),
      idle_workers_(workers),
      handlers_(std::move(handlers)) {}

void Chores::hash(const ChunkList& chunks) {
  to_hash_.insert(to_hash_.end(), chunks.begin(), chunks.end());
  start_jobs();
}

void Chores::take_locally(const ChunkList& chunks) {
  to_take_.insert(to_take_.end(), chunks.begin(), chunks.end());
  start_jobs();
}

void Chores::finish(const std::vector<EntryId>& entries) {
  to_finish_.insert(to_finish_.end(), entries.begin(), entries.end());
  start_jobs();
}

void Chores::give_up_destination() {
  to_finish_.clear();
  to_take_.clear();
}

void Chores::start_jobs() {
  while (idle_workers_ > 0 && !background_.stopped()) {
    Background::Job job = next_job();
    if (!job) return;
    --idle_workers_;
    background_.run(std::move(job), [this] {
      ++idle_workers_;
      start_jobs();
    });
  }
}

ChunkList Chores::pop_chunks(Queue& queue) const {
  return pop_job(queue, [&](ChunkId chunk) { return depot_->layout.extent(chunk).length; });
}

Background::Job Chores::next_job() {
  if (!to_hash_.empty()) {
    return [this, depot = depot_, chunks = pop_chunks(to_hash_)](Activity& activity) {
      Cursor cursor;
      for (const ChunkId chunk : chunks) {
        activity.step();
        depot->hash(chunk, cursor);
      }
      return [this] { handlers_.on_hashed(); };
    };
  }
  if (!to_finish_.empty()) {
    auto entries =
        pop_job(to_finish_, [&](EntryId id) { return depot_->layout.manifest()[id].size; });
    return [this, depot = depot_, entries = std::move(entries)](Activity& activity) {
      Cursor cursor;
      for (const EntryId entry : entries) depot->assembler().finish(entry, cursor, activity);
      return [this, count = entries.size()] { handlers_.on_finished(count); };
    };
  }
  if (!to_take_.empty()) {
    return [this, depot = depot_, chunks = pop_chunks(to_take_)](Activity& activity) {
      return [this, taken = take_all(*depot, chunks, activity)] { handlers_.on_taken(taken); };
    };
  }
  return {};
}

}  // namespace weightcast
