#include "engine/host_transfer.h"

#include "base/system.h"
#include "control/terms.h"
#include "dataplane/nccl_transfer.h"
#include "files/file_store.h"
#include "pull/puller.h"
#include "transport/nccl/gpu.h"

namespace weightcast {

HostTransfer::HostTransfer(const HostContext& context, const Transfer& transfer,
                           std::shared_ptr<const PullConfig> config, TransferId id, JobRunner& jobs,
                           Send send)
    : context_(context),
      options_(transfer.options),
      config_(std::move(config)),
      id_(id),
      send_(std::move(send)),
      links_{.host = context,
             .jobs = jobs,
             .transports = config_ && config_->transports
                               ? config_->transports
                               : Transports::of(options_, context.options.peer_timeout)} {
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

std::unique_ptr<InboundLink> HostTransfer::connect(Rank upstream, InboundLink::Handlers handlers) {
  return std::make_unique<SocketInboundLink>(
      links_, introduce(Purpose::link, upstream, random_number()), std::move(handlers));
}

std::unique_ptr<InboundLink> HostTransfer::await_call(const msg::CallBack& call,
                                                      InboundLink::Handlers handlers) {
  return std::make_unique<SocketInboundLink>(links_, introduce(Purpose::link, call.peer, call.link),
                                             std::move(handlers), &awaited_);
}

void HostTransfer::call_back(const msg::CallBack& call) {
  if (call.peer >= context_.roster.size()) fail_unexpected_message();
  // From here on it is as if the receiver had called.
  const Introduction caller{Purpose::link,  call.peer, context_.rank,
                            context_.group, id_,       call.link};
  std::list<Dialer>& dialers = call_backs_[call.peer];
  dialers.clear();
  dial_peer(dialers, context_, introduce(Purpose::reversed_link, call.peer, call.link),
            {[this, caller](Socket socket, const Endpoint&) { accept(caller, std::move(socket)); },
             [](const Error&) {}});
}

void HostTransfer::serve(std::shared_ptr<ChunkStore> store, OnLink on_link) {
  links_.store = std::move(store);
  on_link_ = std::move(on_link);
  for (auto& [caller, socket] : std::exchange(early_callers_, {}))
    accept(caller, std::move(socket));
}

void HostTransfer::stop_serving() { early_callers_.clear(); }

void HostTransfer::accept(const Introduction& caller, Socket socket) {
  if (links_.jobs.stopped()) return;
  const auto link = outbound_.find({caller.from, caller.link});
  if (caller.purpose == Purpose::origin) {
    if (lister_) lister_->serve(std::move(socket));
  } else if (caller.purpose == Purpose::reversed_link || caller.purpose == Purpose::reversed_bulk) {
    if (const auto awaited = awaited_.find({caller.from, caller.link}); awaited != awaited_.end())
      awaited->second->accept(caller.purpose, std::move(socket));
  } else if (!on_link_) {
    early_callers_.emplace_back(caller, std::move(socket));
  } else if (caller.purpose == Purpose::bulk) {
    if (link != outbound_.end()) link->second->add_stream(std::move(socket));
  } else if (link == outbound_.end()) {
    on_link_(caller.from,
             std::make_unique<SocketOutboundLink>(links_, outbound_, caller, std::move(socket)));
  }
}

void HostTransfer::add_to(msg::Counters& counters) const {
  // A proxy's web sources send it plain bytes.
  if (lister_) counters.add(ByteCount::uncompressed(lister_->served().plain), lister_->served());
  counters.carried = links_.transports->stats.carried();
}

void HostTransfer::describe(MemberStatus& status) const {
  status.transport = to_string(links_.transports->stats.carried());
  if (status.phase == "negotiating" && lister_ && lister_->listing())
    status.waits_for = "the listing of " + config_->terms.front();
}

}  // namespace weightcast
