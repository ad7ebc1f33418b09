#include "weightcast/agent.h"

#include <fmt/core.h>

#include <future>
#include <mutex>
#include <set>

#include "agent/routes.h"
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "core/limits.h"
#include "net/addresses.h"
#include "net/listener.h"
#include "origin/folder_origin.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A caller with --limit-rate, or a stalled disk, may take nothing for a long while.
constexpr Seconds kHandshakeTimeout{60};
// A caller that has only finished sending looks like one that is gone. It still gets an answer that
// is ready within this time.
constexpr Seconds kGraceForHalfClosed{2};
constexpr std::uint64_t kFilesPerCaller = 16;  // most of them are a fabric's

}  // namespace

// All that the threads of the connections use. One that is stuck in a dead mount outlives the
// Agent.
struct AgentService {
  explicit AgentService(const AgentOptions& options)
      : exports(options.exports),
        open(options.no_auth),
        transports({.transport = options.tls ? Transport::tcp : options.transport,
                    .rdma_devices = options.rdma_devices,
                    .compress = options.compress}),
        on_log(options.on_log) {}

  void log(LogLevel level, const std::string& text) {
    const std::scoped_lock lock(mutex);
    if (on_log) on_log(level, printable(text));
  }

  // A caller that keeps trying, or a scan of the port, must not fill the log.
  void log_refusal(const std::string& text) {
    constexpr std::size_t kMostInAMinute = 60;
    bool is_news = false;
    {
      const std::scoped_lock lock(mutex);
      if (Clock::now() - refusals_since > std::chrono::minutes(1)) {
        refusals.clear();
        refusals_since = Clock::now();
      }
      is_news = refusals.size() < kMostInAMinute && refusals.insert(text).second;
    }
    log(is_news ? LogLevel::warning : LogLevel::debug, text);
  }

  void stop() {
    watchdog.stop();
    const std::scoped_lock lock(mutex);
    on_log = nullptr;
  }

  const Exports exports;
  const bool open;
  Transports transports;
  AgentCounts counts;
  std::atomic<std::uint64_t> strangers = 0;  // the connections that speak HTTP
  IoWatchdog watchdog;
  std::mutex mutex;  // for the rest
  std::set<std::string> refusals;
  Clock::time_point refusals_since;
  std::function<void(LogLevel, std::string_view)> on_log;
};

class Agent::Impl : Pinned {
 public:
  explicit Impl(const AgentOptions& options)
      : service_(std::make_shared<AgentService>(options)),
        loop_([this](const Error& error) { service_->log(LogLevel::warning, error.message()); }) {
    const Endpoint address = parse_listen_address(options.listen, {.port = kAgentPort}, "--listen");
    Credentials credentials{
        .job = Greeting::kAnyJob, .tls = options.tls, .versions = kAgentVersions};
    if (!options.no_auth) credentials.token = load_token(options.token, options.token_file);
    most_strangers_ = std::min(limits::kAgentConnections / 2,
                               allow_open_files(kFilesPerCaller * limits::kAgentConnections) / 4);
    if (const auto& fallback = service_->transports.probe().otherwise) {
      service_->log(fallback->expected ? LogLevel::debug : LogLevel::warning,
                    "serving over TCP only: " + fallback->why.message());
    }
    std::packaged_task listen([&] { start_listening(address, credentials); });
    auto listening = listen.get_future();
    loop_.post([task = std::make_shared<decltype(listen)>(std::move(listen))] { (*task)(); });
    listening.get();
  }

  ~Impl() {  // NOLINT(bugprone-exception-escape): only when out of memory
    service_->stop();
    loop_.post([this] { listener_.reset(); });
  }

  std::uint16_t port = 0;

 private:
  void start_listening(const Endpoint& address, const Credentials& credentials) {
    auto acceptor = Acceptor::listen(loop_, address);
    if (!acceptor)
      fail(ErrorCode::network, fmt::format("cannot listen: port {} is in use", address.port),
           "stop what uses it, or choose another with --listen");
    listener_ = std::make_unique<Listener>(
        loop_, std::move(acceptor), credentials,
        Listener::Handlers{
            .is_for_us =
                [](const Introduction& caller) { return caller.purpose == Purpose::origin; },
            .on_caller = [this](const Introduction&,
                                Socket socket) { serve("", std::move(socket)); },
            .on_refusal =
                [this](const Error& error) {
                  // A caller with a token tries that first, and comes back without.
                  if (service_->open && error.code == ErrorCode::auth) return;
                  ++service_->counts.turned_away;
                  service_->log_refusal(error.message());
                },
            .on_stranger = [this](const std::string& heard,
                                  Socket socket) { serve(heard, std::move(socket)); }});
    port = listener_->port();
  }

  // `heard` is empty for our own protocol. HTTP needs no token, so it may take only half the
  // places, and a quarter of the open files.
  void serve(const std::string& heard, Socket socket) {
    const std::uint64_t stranger = heard.empty() ? 0 : 1;
    const std::string caller = socket.remote_ip();
    if (service_->counts.connections >= limits::kAgentConnections ||
        service_->strangers + stranger > most_strangers_) {
      ++service_->counts.turned_away;
      service_->log_refusal(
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
    pool_.run([service = service_, place, heard, caller,
               channel = std::make_shared<Channel>(std::move(socket))] {
      try {
        converse(service, *channel, heard, caller);
      } catch (const std::exception&) {
        const Error error = current_error();
        if (error.code != ErrorCode::network)
          service->log(LogLevel::debug, fmt::format("{}: {}", caller, error.cause));
      }
    });
  }

  static void converse(const std::shared_ptr<AgentService>& service, const Channel& channel,
                       const std::string& heard, const std::string& caller) {
    const WaitLimits wait = WaitLimits::until_stopped(kHandshakeTimeout, service->watchdog);
    if (!heard.empty()) {
      serve_http(channel, heard, wait, [&](const WebRequest& request) {
        const Clock::time_point asked = Clock::now();
        auto reply = answer_route(request, service->exports, service->open, service->counts, [&] {
          wait.check();
          if (Clock::now() - asked > kGraceForHalfClosed && channel.is_closed_by_peer())
            fail(ErrorCode::network, "the caller has stopped waiting", "ask for a shorter range");
        });
        if (reply.status == 403)
          service->log_refusal(
              fmt::format("a request from {} was refused: {}", caller, trim(reply.body)));
        return reply;
      });
      return;
    }
    const auto locate = [&](const std::string& root) {
      service->log(LogLevel::debug, fmt::format("{} asks for {}", caller, root));
      return make_folder_origin(service->exports.locate(root), {service, &service->exports});
    };
    const Meter meter(service->watchdog.time);  // by which it decides what to compress
    serve_origin(channel, service->transports, locate, service->counts.own, wait,
                 [&](const Error& error) {
                   service->log_refusal(
                       fmt::format("a request from {} was refused: {}", caller, error.message()));
                 });
  }

  std::uint64_t most_strangers_ = 0;
  // Destroyed from the bottom up, so the loop has ended before the pool does.
  std::shared_ptr<AgentService> service_;
  ThreadPool pool_;
  std::unique_ptr<Listener> listener_;  // touched only on the loop
  EventLoop loop_;
};

Agent::Agent(const AgentOptions& options) {
  if (options.exports.empty())
    fail(ErrorCode::usage, "an agent needs a folder to serve", "pass --export DIR");
  if (options.transport == Transport::nccl)
    fail(ErrorCode::usage, "an agent cannot serve through NCCL",
         "give --transport auto, tcp or rdma");
  check_access_flags(options.no_auth, options.tls);
  if (options.tls) require_encryptable(options.transport);
  try {
    impl_ = std::make_unique<Impl>(options);
  } catch (const Failure& failure) {
    throw Failure(on_host(failure.error(), local_host_name()));
  }
}

Agent::~Agent() = default;

std::uint16_t Agent::port() const { return impl_->port; }

}  // namespace weightcast
