#include "engine/pubsub/tensor_broadcast.h"

#include "base/system.h"
#include "core/parallelism.h"
#include "engine/pubsub/host_memory.h"
#include "engine/pubsub/update.h"
#include "engine/pubsub/version_writer.h"
#include "store/memory_store.h"
#include "wire/protobuf.h"

namespace weightcast {
namespace {

constexpr const char* kTensorsName = "tensors";
constexpr const char* kListName = "list of tensors";

// At the root, whose folder is a stand-in for the version.
class RootStore final : public MemoryStore {
 public:
  RootStore(Rank rank, const std::shared_ptr<MemoryFolder>& folder, VersionPtr version)
      : MemoryStore(rank, folder, folder), home_(folder->identity), version_(std::move(version)) {}

  Listing list(IoWatchdog& /*watchdog*/, const Warn& /*warn*/) override {
    return {.source = as_source(version_), .home = home_};
  }

 private:
  FileIdentity home_;
  VersionPtr version_;
};

class ReceiverStore final : public MemoryStore {
 public:
  using MemoryStore::MemoryStore;

  std::unique_ptr<ChunkSink> open_sink(const Orders& orders, const Layout& layout,
                                       const DigestTable& digests, IoWatchdog& watchdog) override {
    PrivateAllocator().require(layout.manifest().bytes());
    return MemoryStore::open_sink(orders, layout, digests, watchdog);
  }
};

VersionPtr snapshot_of(const TensorSource& source, const TransferOptions& options) {
  if (!source)
    fail(ErrorCode::usage, "the root has no tensors", "give them on the root, and none elsewhere");
  ThreadPool pool;
  VersionWriter writer(std::make_shared<PrivateAllocator>(), nullptr, pool,
                       memory_helpers(usable_cores(), options));
  source(writer);
  const std::string list = encode(writer.items());
  writer.begin({.name = kListName, .size = list.size()});
  writer.append(std::as_bytes(std::span(list)));
  return writer.finish({});
}

Update update_at_root(const VersionPtr& version) {
  const Layout& layout = version->table->layout;
  Update update = make_update({}, *version->table, TensorSelection(), [&](EntryId entry) {
    const Run run = layout.chunks_of(entry);
    return run.count == 0 ? std::span<char>()
                          : version->chunks[run.first]->block()->memory()->bytes();
  });
  update.memory = version;
  return update;
}

Update update_at_receiver(const std::shared_ptr<MemoryFolder>& folder) {
  const auto content_of = [&](const TableItem& item) -> const std::string& {
    const auto content = folder->find(path_of_item(item));
    if (!content) fail_protocol("the root has sent no tensors");
    return *content;
  };
  const TensorTable table(decode<std::vector<TableItem>>(content_of({.name = kListName})), {});
  for (const TableItem& item : table.items) {
    if (!item.tied_to && content_of(item).size() != item.size)
      fail_protocol("a tensor has another size than its shape");
  }
  Update update = make_update({}, table, TensorSelection(), [&](EntryId entry) {
    return std::span(*folder->find(table.layout.manifest()[entry].path));
  });
  update.memory = folder;
  return update;
}

}  // namespace

TensorBroadcast run_tensor_broadcast(BlockingClient& member, const TensorSource& source,
                                     const TransferOptions& options) {
  const Membership& membership = member.membership();
  if (!membership.launched.empty()) {
    fail(ErrorCode::usage, "members that `hosts` or `local` has started cannot take tensors",
         "make this call in a program on every rank");
  }
  Transfer transfer{.source = kTensorsName, .options = only_speed_options(options)};
  transfer.options.root = options.root;
  transfer.options.trace = options.trace;
  transfer.options.on_progress = options.on_progress;
  // So that no member's broadcast of files is taken for the same call.
  transfer.options.call_id = "broadcast_tensors" + options.call_id;
  check_transfer(transfer, membership);
  const auto limits = BlockingClient::Limits::of(options.cancellation, options.timeout);

  const auto folder = std::make_shared<MemoryFolder>(kTensorsName, random_number());
  const VersionPtr version =
      std::cmp_equal(options.root, membership.rank) ? snapshot_of(source, options) : nullptr;
  TensorBroadcast result{
      member.take_part(transfer, limits, nullptr, [=](Rank rank) -> std::shared_ptr<Store> {
        if (version) return std::make_shared<RootStore>(rank, folder, version);
        return std::make_shared<ReceiverStore>(rank, nullptr, folder);
      })};
  if (const NodeReport* self = result.report.self();
      self != nullptr && self->state == NodeState::complete)
    result.update = version ? update_at_root(version) : update_at_receiver(folder);
  return result;
}

}  // namespace weightcast
