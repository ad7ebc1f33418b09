#include "cache/swarm_host.h"

#include <unistd.h>

#include "base/strings.h"
#include "base/system.h"
#include "cache/object_chunks.h"
#include "engine/host_setup.h"
#include "launch/locality.h"
#include "net/socket_connection.h"
#include "pull/origin_fetcher.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToReachPeer{1};
// A further stream pays for its connection only with so much to read.
constexpr std::uint64_t kBytesWorthAStream = 4 << 20;

HostContext context_of_agent(EventLoop& loop, const AgentOptions& options,
                             const SwarmHost::Setup& setup) {
  HostContext context{
      {.loop = loop,
       .self = {.host = local_host_name(),
                .pid = static_cast<std::uint32_t>(::getpid()),
                .locality = find_locality(options.locality, environment_variable)},
       .options = {.interfaces = options.interfaces, .peer_timeout = options.peer_timeout},
       .log = setup.log,
       .cores = usable_cores(),
       .seed = random_number(),
       .measures_time = true},
      loop,
      {.credentials = setup.credentials}};
  context.membership.credentials.versions = kMemberVersions;
  find_addresses(context);
  const std::string& ip = setup.listens_at.ip;
  context.self.contact.port = setup.listens_at.port;
  if (ip != "0.0.0.0" && ip != "::") context.self.contact.only_ip = ip;
  return context;
}

// A pull's OriginFetcher, for a member whose share is whatever it is given.
class PullingDownload final : public OriginDownload {
 public:
  PullingDownload(const Context& context, JobRunner& jobs, const std::shared_ptr<ChunkStore>& store,
                  const SwarmHost::Order& order, std::shared_ptr<void> counted,
                  std::function<void(const Delivery&)> on_fetched)
      : counted_(std::move(counted)),
        fetcher_(context, jobs, store, config_for(order), catalog_for(order), nullptr, std::nullopt,
                 {.send =
                      [&context, &jobs](const Message& message) {
                        if (const auto* dropped = std::get_if<msg::Dropped>(&message))
                          jobs.error_handler()(dropped->error);
                        if (const auto* warning = std::get_if<msg::Warning>(&message))
                          context.log(LogLevel::warning, warning->text);
                      },
                  .on_fetched = std::move(on_fetched),
                  .on_given_back = [](const ChunkList&) {},
                  .on_sources_changed = [] {},
                  .on_error = jobs.error_handler()}) {}

  void add(const ChunkList& chunks) override { fetcher_.add(chunks); }
  void remove(const ChunkList& chunks) override { fetcher_.remove(chunks); }
  void stop() override {
    fetcher_.stop();
    counted_.reset();
  }

 private:
  [[nodiscard]] std::shared_ptr<const PullConfig> config_for(const SwarmHost::Order& order) const {
    const std::uint64_t size = order.object->id.size;
    const std::size_t worth_it = 1 + (size / kBytesWorthAStream);
    return std::make_shared<const PullConfig>(PullConfig{
        .origins = {order.origin},
        .ranges = {{{ByteRange{0, 0, size}}}},
        .streams = worth_it < order.origin->usual_streams() / 4 ? worth_it : 0,
        .fetchers = static_cast<std::size_t>(counted_.use_count() - 1),
        .on_fetched = [object = order.object](std::uint32_t, const Extent& extent) {
          object->note_source(
              static_cast<ChunkId>(extent.offset / object->layout.granularity().chunk_bytes),
              CachedObject::Source::origin);
        }});
  }

  static std::shared_ptr<const Catalog> catalog_for(const SwarmHost::Order& order) {
    const auto catalog = std::make_shared<Catalog>(Catalog{.replicas = {{}}});
    catalog->append(order.object->layout.manifest()[0], order.file.pin);
    return catalog;
  }

  std::shared_ptr<void> counted_;
  OriginFetcher fetcher_;
};

}  // namespace

SwarmHost::SwarmHost(EventLoop& loop, const AgentOptions& options, Setup setup)
    : setup_(std::move(setup)),
      context_(context_of_agent(loop, options, setup_)),
      peers_(loop, options.peers, setup_.listens_at.port, setup_.log),
      early_callers_(loop),
      node_(context_, member_handlers(), network()) {}

SwarmMember::Handlers SwarmHost::member_handlers() {
  return {.holds = std::bind_front(&ObjectStore::holds, setup_.objects),
          .open_held =
              [objects = setup_.objects](const ObjectId& id, const std::optional<ObjectId>& base) {
                const auto object = objects->open_held(id, true);
                if (!object) fail(ErrorCode::source, "it is no longer in the cache", "");
                return chunks_to_serve(object, base ? objects->open_held(*base, false) : nullptr);
              },
          .open_links =
              [this](TransferId id, JobRunner& jobs) {
                auto links = std::make_unique<SocketLinks>(context_, id, jobs, setup_.transports);
                early_callers_.hand_over(
                    *links, [&](const Introduction& caller) { return caller.transfer == id; });
                return links;
              }};
}

SwarmNode::Network SwarmHost::network() {
  return {.listed = [this] { return peers_.contacts(); },
          .dial = std::bind_front(&SwarmHost::dial, this),
          .connect_to_self =
              [this] {
                auto [ours, theirs] = make_socket_pair();
                return std::pair(connect({context_.event_loop, std::move(ours)}),
                                 connect({context_.event_loop, std::move(theirs)}));
              }};
}

std::unique_ptr<Connection> SwarmHost::connect(Socket socket) const {
  return make_connection(context_.event_loop, std::move(socket), kTrackerSilence);
}

std::shared_ptr<void> SwarmHost::dial(const Contact& contact, const SwarmNode::Connected& done) {
  const std::vector<Endpoint> endpoints = rank_endpoints(context_.self.contact, contact);
  const auto on_failed = [this, done](Error error) {
    if (std::string& cause = error.cause; cause.ends_with(Dialer::kAnotherAnswers)) {
      cause.replace(cause.rfind(Dialer::kAnotherAnswers), std::string::npos, "it keeps no cache");
      error = make_error(ErrorCode::protocol, cause, "start it with --cache");
    }
    // Peers come and go, so one that is merely not there is no news.
    if (error.code != ErrorCode::network)
      setup_.log_sparingly(LogLevel::warning, "a peer is left out: " + error.message());
    done(nullptr);
  };
  return std::make_shared<Dialer>(context_.event_loop, context_.membership.credentials, endpoints,
                                  Introduction{.purpose = Purpose::swarm}, kTimeToReachPeer,
                                  Dialer::Handlers{[this, done](Socket socket, const Endpoint&) {
                                                     done(connect(std::move(socket)));
                                                   },
                                                   on_failed});
}

bool SwarmHost::is_for_us(const Introduction& caller) const {
  return caller.purpose == Purpose::swarm ||
         (is_of_a_link(caller.purpose) && caller.to == context_.rank);
}

void SwarmHost::accept(const Introduction& caller, Socket socket) {
  if (caller.purpose == Purpose::swarm) {
    node_.accept(connect(std::move(socket)));
  } else if (LinkIo* const links = node_.member().links(caller.transfer)) {
    dynamic_cast<SocketLinks&>(*links).accept(caller, std::move(socket));
  } else {
    early_callers_.keep(caller, std::move(socket));
  }
}

void SwarmHost::fetch(const Order& order) try {
  const std::shared_ptr<CachedObject>& object = order.object;
  const auto store = chunks_to_fetch(*object, order.base);
  node_.member().fetch(
      {.id = object->id,
       .base = order.base ? std::optional(order.base->id) : std::nullopt,
       .store = store,
       .destination = sink_into(setup_.objects, object, order.file.hash),
       .open_origin =
           [this, order, store](JobRunner& jobs, std::function<void(const Delivery&)> on_fetched) {
             return std::make_unique<PullingDownload>(context_, jobs, store, order, downloads_,
                                                      std::move(on_fetched));
           },
       .on_held =
           [object](const ChunkList& chunks) {
             for (const ChunkId chunk : chunks)
               object->note_source(chunk, CachedObject::Source::peer);
             object->offer(chunks);
           },
       .on_end =
           [this, order](const std::optional<Error>& error) {
             if (error && !order.object->is_whole()) on_failed(order, *error);
           }});
} catch (const std::exception&) {
  on_failed(order, current_error());
}

void SwarmHost::on_failed(const Order& order, Error error) const {
  error.path = join_path(order.origin->name(), order.file.pin.key.empty() ? "" : order.file.path);
  error = on_host(error, context_.self.host);
  setup_.log_sparingly(LogLevel::warning, error.message());
  // What it has so far may be the cause, and would be again.
  if (error.code != ErrorCode::corrupt && error.code != ErrorCode::source_changed) {
    order.object->set_failed(error);
    return;
  }
  context_.loop.run_blocking([objects = setup_.objects, object = order.object, error] {
    try {
      objects->discard(*object, error);
    } catch (const std::exception&) {
      object->set_failed(error);
    }
  });
}

}  // namespace weightcast
