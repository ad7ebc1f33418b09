#include "engine/host_transfer.h"

#include "base/system.h"
#include "control/terms.h"
#include "dataplane/nccl_transfer.h"
#include "files/file_store.h"
#include "pull/puller.h"
#include "transport/nccl/gpu.h"

namespace weightcast {

HostTransfer::HostTransfer(const HostContext& context, const Transfer& transfer,
                           std::shared_ptr<const PullConfig> config, std::shared_ptr<Store> store,
                           TransferId id, JobRunner& jobs, Send send)
    : context_(context),
      options_(transfer.options),
      config_(std::move(config)),
      id_(id),
      send_(std::move(send)),
      store_(std::move(store)),
      sockets_(context, id, jobs,
               config_ && config_->transports
                   ? config_->transports
                   : Transports::of(options_, context.options.peer_timeout)) {
  if (store_) return;
  FileStore::Setup setup{transfer, context.rank, context.size == 1, context.options.peer_timeout};
  if (config_) {
    lister_.emplace(context, jobs, config_, send_);
    setup.uses_deltas = !config_->catalog;  // a spec says which source gives which bytes
    setup.locate_origins = [config = config_] {
      std::vector<FileIdentity> places;
      for (const auto& origin : config->origins) {
        if (const auto place = origin->place()) places.push_back(*place);
      }
      return places;
    };
    setup.folder_in = [cache = config_->cache_of](const std::string& path) {
      return cache ? cache->folder_in(path) : path;
    };
  }
  store_ = std::make_shared<FileStore>(std::move(setup));
}

void HostTransfer::prepare(msg::Begin begin, std::function<void(msg::Begin, bool)> then) {
  if (config_) {
    begin.terms.sources = config_->terms;
    begin.cuts = config_->cuts();
  }
  const msg::Terms& terms = begin.terms;
  const bool needs_gpu = terms.nccl && (offers_files(terms, context_.rank, context_.self) ||
                                        wants_copy(terms, context_.rank, context_.self));
  const bool may_advise = options_.transport == Transport::automatic &&
                          suits_nccl(terms.operation) && context_.size > 1 &&
                          !context_.membership.credentials.tls;
  const bool has_streams =
      context_.size > 1 || options_.transport == Transport::rdma ||
      (config_ && std::ranges::any_of(config_->origins, &Origin::gives_digests));
  // Loading a library or waking a GPU may take long, and says nothing of the disk.
  links_.jobs.run_stream(
      [=, transports = links_.transports, gpu = options_.gpu, config = config_,
       then = std::move(then), post = links_.jobs.poster()](IoWatchdog&) {
        const bool has_rdma = has_streams && !transports->probe().cards.empty();
        if (needs_gpu) require_gpu(gpu);
        if (config && config->failure) throw Failure(*config->failure);
        post(std::bind_front(then, begin, may_advise && !has_rdma && seems_to_have_nccl()));
      },
      links_.jobs.error_handler());
}

void HostTransfer::list_origins() {
  if (lister_) lister_->list(options_);
}

void HostTransfer::stop_listing() {
  if (lister_) lister_->stand_down();
}

std::unique_ptr<ChunkFeed> HostTransfer::open_feed(const msg::Start& start,
                                                   const std::optional<BaseSample>& base,
                                                   const std::string& destination,
                                                   std::shared_ptr<const Catalog> catalog,
                                                   ChunkScheduler& chunks) {
  if (start.collective) return std::make_unique<NcclTransfer>(links_, chunks, send_, start.writes);
  if (!config_ || !start.writes) return nullptr;
  // Each peer of a transfer spec has sources of its own.
  const auto& own = config_->catalog;
  if (!catalog || (own && own->manifest.size() != links_.store->layout.manifest().size()))
    fail_unexpected_message();
  return std::make_unique<Puller>(
      context_, links_.jobs, chunks,
      Puller::Setup{.config = config_,
                    .catalog = own ? own : catalog,
                    .proxy = start.proxy
                                 ? make_proxy_origin(context_, id_, *start.proxy, links_.transports)
                                 : nullptr,
                    .destination = destination,
                    .base = base,
                    .send = send_});
}

void HostTransfer::accept(const Introduction& caller, Socket socket) {
  if (caller.purpose != Purpose::origin) {
    sockets_.accept(caller, std::move(socket));
  } else if (lister_ && !links_.jobs.stopped()) {
    lister_->serve(std::move(socket));
  }
}

void HostTransfer::add_to(msg::Counters& counters) const {
  // A proxy's web sources send it plain bytes.
  if (lister_) counters.add(ByteCount::uncompressed(lister_->served().plain), lister_->served());
  if (config_ && config_->via) counters.provenance = config_->via->provenance();
  counters.carried = links_.transports->stats.carried();
}

void HostTransfer::describe(MemberStatus& status) const {
  status.transport = to_string(links_.transports->stats.carried());
  if (status.phase == "negotiating" && lister_ && lister_->listing())
    status.waits_for = "the listing of " + config_->terms.front();
}

}  // namespace weightcast
