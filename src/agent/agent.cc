#include "weightcast/agent.h"

#include <fmt/core.h>

#include <future>

#include "agent/caller_session.h"
#include "agent/hub_front.h"
#include "agent/routes.h"
#include "base/exhaustion.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "net/listener.h"

namespace weightcast {
namespace {

// A caller with --limit-rate, or a stalled disk, may take nothing for a long while.
constexpr Seconds kHandshakeTimeout{60};
// A caller that has only finished sending looks like one that is gone. It still gets an answer that
// is ready within this time.
constexpr Seconds kGraceForHalfClosed{2};
constexpr std::uint64_t kFilesPerCaller = 16;  // most of them are a fabric's
constexpr std::uint16_t kHubPort = 8090;
constexpr Seconds kBetweenExpiries{10};

enum class Speaks : std::uint8_t { weightcast, http, hub };

// `heard` has been read from the channel already.
void converse(const std::shared_ptr<AgentService>& service, const Channel& channel, Speaks speaks,
              const std::string& heard, const std::string& caller) {
  const WaitLimits wait = WaitLimits::until_stopped(kHandshakeTimeout, service->watchdog);
  if (speaks == Speaks::weightcast) serve_caller(service, channel, caller, wait);
  Clock::time_point asked;
  const WaitLimits answering{
      wait.silence, wait.watchdog, [&] {
        wait.check();
        if (Clock::now() - asked > kGraceForHalfClosed && channel.is_closed_by_peer())
          fail(ErrorCode::cancelled, "the caller has stopped waiting", "ask for a shorter range");
      }};
  serve_http(channel, heard, wait, [&](const WebRequest& request) {
    asked = Clock::now();
    if (speaks == Speaks::hub) return answer_as_hub(*service, request, caller, answering);
    WebResponse reply = answer_route(request, *service, answering);
    if (reply.status == 403) service->log_refusal(caller, trim(reply.body));
    return reply;
  });
}

void check_agent_options(const AgentOptions& options) {
  if (options.exports.empty() && options.cache.empty())
    fail(ErrorCode::usage, "an agent needs a folder to serve, or one for its cache",
         "pass --export DIR or --cache DIR");
  if (options.cache.empty() && (options.cache_size > 0 || !options.peers.empty() ||
                                !options.allow.empty() || !options.hub.empty()))
    fail(ErrorCode::usage, "--cache-size, --peers, --allow and --hub are for an agent with a cache",
         "pass --cache DIR too");
  if (options.transport == Transport::nccl)
    fail(ErrorCode::usage, "an agent cannot serve through NCCL",
         "give --transport auto, tcp or rdma");
  check_access_flags(options.no_auth, options.tls);
  if (options.tls) require_encryptable(options.transport);
}

}  // namespace

class Agent::Impl : Pinned {
 public:
  explicit Impl(const AgentOptions& options)
      : service_(std::make_shared<AgentService>(options)),
        loop_([this](const Error& error) { service_->log(LogLevel::warning, error.message()); }) {
    Credentials credentials{
        .job = Greeting::kAnyJob, .tls = options.tls, .versions = kAgentVersions};
    if (!options.no_auth) credentials.token = load_token(options.token, options.token_file);
    most_strangers_ = std::min(limits::kAgentConnections / 2,
                               allow_open_files(kFilesPerCaller * limits::kAgentConnections) / 4);
    // A tracker has a connection to each agent.
    if (service_->cache)
      allow_open_files((kFilesPerCaller * limits::kAgentConnections) + limits::kMembers);
    if (const auto& fallback = service_->transports.probe().otherwise) {
      service_->log(fallback->expected ? LogLevel::debug : LogLevel::warning,
                    "serving over TCP only: " + fallback->why.message());
    }
    std::packaged_task start(
        [&] { parts_ = std::make_unique<LoopParts>(*this, options, credentials); });
    auto started = start.get_future();
    loop_.post([task = std::make_shared<decltype(start)>(std::move(start))] { (*task)(); });
    started.get();
  }

  ~Impl() {  // NOLINT(bugprone-exception-escape): only when out of memory
    service_->stop();
    loop_.post([this] { parts_.reset(); });
  }

  std::uint16_t port = 0;
  std::uint16_t hub_port = 0;

 private:
  // What lives on the loop.
  class LoopParts : Pinned {
   public:
    LoopParts(Impl& agent, const AgentOptions& options, const Credentials& credentials)
        : agent_(agent), service_(*agent.service_), expiry_(agent.loop_), scope_(agent.loop_) {
      Endpoint address = parse_listen_address(options.listen, {.port = kAgentPort}, "--listen");
      listener_.emplace(
          agent.loop_, listen(address, "--listen"), credentials,
          Listener::Handlers{.is_for_us =
                                 [this](const Introduction& caller) {
                                   return caller.purpose == Purpose::origin ||
                                          (swarm_ && swarm_->is_for_us(caller));
                                 },
                             .on_caller = std::bind_front(&LoopParts::on_caller, this),
                             .on_refusal = std::bind_front(&LoopParts::on_refusal, this),
                             .on_stranger = std::bind_front(&Impl::serve, &agent, Speaks::http)});
      agent.port = address.port = listener_->port();
      if (service_.cache) start_cache(options, address, credentials);
    }

   private:
    std::unique_ptr<Acceptor> listen(const Endpoint& address, std::string_view option) {
      auto acceptor = Acceptor::listen(agent_.loop_, address);
      if (!acceptor)
        fail(ErrorCode::network, fmt::format("cannot listen: port {} is in use", address.port),
             fmt::format("stop what uses it, or choose another with {}", option));
      return acceptor;
    }

    void start_cache(const AgentOptions& options, const Endpoint& address,
                     const Credentials& credentials) {
      const std::shared_ptr<AgentService>& service = agent_.service_;
      swarm_.emplace(agent_.loop_, options,
                     SwarmHost::Setup{address,
                                      credentials,
                                      {service, &service->transports},
                                      {service, service->cache->disk.objects().get()},
                                      std::bind_front(&AgentService::log, service),
                                      std::bind_front(&AgentService::log_sparingly, service)});
      service->cache->attach(
          [post = scope_.poster(), swarm = &*swarm_](std::function<void(SwarmHost&)> task) {
            post([swarm, task = std::move(task)] { task(*swarm); });
          });
      expiry_.every(kBetweenExpiries, [this] { service_.pulls.expire(); });
      if (!options.hub.empty()) {
        hub_ = listen(parse_listen_address(options.hub, {"127.0.0.1", kHubPort}, "--hub"), "--hub");
        hub_->start(std::bind_front(&Impl::serve, &agent_, Speaks::hub, ""), [this](int number) {
          on_refusal(make_error(ErrorCode::network,
                                "cannot accept a connection: " + system_reason(number),
                                open_files_remedy()));
        });
        agent_.hub_port = hub_->port();
      }
      agent_.pool_.run([service] {
        try {
          service->cache->disk.tidy_up();
        } catch (const std::exception&) {
          service->log(LogLevel::warning, current_error().message());
        }
      });
    }

    void on_caller(const Introduction& caller, Socket socket) {
      if (swarm_ && caller.purpose != Purpose::origin) {
        swarm_->accept(caller, std::move(socket));
      } else {
        agent_.serve(Speaks::weightcast, "", std::move(socket));
      }
    }

    void on_refusal(const Error& error) {
      // A caller with a token tries that first, and comes back without.
      if (service_.open && error.code == ErrorCode::auth) return;
      ++service_.counts.turned_away;
      service_.log_sparingly(LogLevel::warning, error.message());
    }

    Impl& agent_;
    AgentService& service_;
    std::optional<SwarmHost> swarm_;
    std::optional<Listener> listener_;
    std::unique_ptr<Acceptor> hub_;
    Timer expiry_;
    Scope scope_;
  };

  // HTTP needs no token, so it may take only half the places, and a quarter of the open files.
  void serve(Speaks speaks, const std::string& heard, Socket socket) {
    const std::uint64_t stranger = speaks == Speaks::weightcast ? 0 : 1;
    const std::string caller = socket.remote_ip();
    if (service_->counts.connections >= limits::kAgentConnections ||
        service_->strangers + stranger > most_strangers_) {
      ++service_->counts.turned_away;
      service_->log_sparingly(
          LogLevel::warning,
          fmt::format("a connection from {} was refused: there are too many at once", caller));
      return;
    }
    ++service_->counts.connections;
    service_->strangers += stranger;
    // Also if no thread can be started.
    const std::shared_ptr<void> place(nullptr, [service = service_, stranger](void*) {
      --service->counts.connections;
      service->strangers -= stranger;
    });
    pool_.run([service = service_, place, speaks, heard, caller,
               channel = std::make_shared<Channel>(std::move(socket))] {
      try {
        converse(service, *channel, speaks, heard, caller);
      } catch (const std::exception&) {
        const Error error = current_error();
        if (error.code != ErrorCode::network)
          service->log(LogLevel::debug, fmt::format("{}: {}", caller, error.cause));
      }
    });
  }

  std::uint64_t most_strangers_ = 0;
  // Destroyed from the bottom up, so the loop has ended before the pool does.
  std::shared_ptr<AgentService> service_;
  ThreadPool pool_;
  std::unique_ptr<LoopParts> parts_;  // touched only on the loop
  EventLoop loop_;
};

Agent::Agent(const AgentOptions& options) {
  check_agent_options(options);
  try {
    impl_ = std::make_unique<Impl>(options);
  } catch (const Failure& failure) {
    throw Failure(on_host(failure.error(), local_host_name()));
  }
}

Agent::~Agent() = default;

std::uint16_t Agent::port() const { return impl_->port; }

std::uint16_t Agent::hub_port() const { return impl_->hub_port; }

}  // namespace weightcast
