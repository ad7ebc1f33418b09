// The caller's end of `weightcast cache`.
#include <mutex>

#include "base/system.h"
#include "base/thread_pool.h"
#include "core/limits.h"
#include "net/addresses.h"
#include "origin/via_origin.h"
#include "weightcast/cache.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// An agent that works on a request gives a sign of life each second, unless it waits for its disk.
constexpr Seconds kLongestSilenceOfAgent{60};
// Those that warm at the same time share one plan.
constexpr std::size_t kMostAgentsAtOnce = 1024;

class CacheClient {
 public:
  explicit CacheClient(const CacheOptions& options)
      : options_(options),
        access_({.token = options.token,
                 .token_file = options.token_file,
                 .no_auth = options.no_auth,
                 .tls = options.tls},
                {}),
        wait_{kLongestSilenceOfAgent, watchdog_, [this] {
                if (options_.cancellation.request() != Cancellation::Request::none)
                  fail(ErrorCode::cancelled, "interrupted", "");
              }} {}

  [[nodiscard]] Dial dial(const HostPort& agent) const {
    return dial_agent(agent.host, agent.port.value_or(kAgentPort), access_.token, access_.tls);
  }

  [[nodiscard]] Dial dial(std::vector<Endpoint> endpoints) const {
    return dial_agent([endpoints = std::move(endpoints)](const WaitLimits&) { return endpoints; },
                      access_.token, access_.tls);
  }

  template <class Answer>
  Answer ask(const Dial& agent, const std::string& host, const Message& request) try {
    const msg::UseCache use{random_number(), options_.include, options_.exclude, false,
                            options_.request_payer};
    const Channel channel = dial_cache(agent, use, options_.source)(wait_);
    channel.send(request, wait_);
    while (true) {
      const Message reply = channel.receive(limits::kMessageBytes, wait_);
      if (const auto* refusal = std::get_if<msg::Refusal>(&reply)) throw Failure(refusal->error);
      const auto* warning = std::get_if<msg::Warning>(&reply);
      if (warning == nullptr) return expect<Answer>(reply);
      const std::scoped_lock lock(logging_);
      if (options_.on_log)
        options_.on_log(LogLevel::warning, printable(host + ": " + warning->text));
    }
  } catch (const Failure& failure) {
    Error error = on_host(failure.error(), host);
    if (error.code == ErrorCode::network && error.remedy.empty())
      error.remedy =
          "check that an agent with --cache is running there, or name another with --via";
    throw Failure(error);
  }

  CacheReport manage(const Dial& agent, const std::string& host) try {
    return ask<msg::CacheAnswer>(agent, host, msg::CacheRequest{options_.action, options_.source})
        .report;
  } catch (const Failure& failure) {
    return {.host = host, .error = failure.error()};
  }

 private:
  const CacheOptions& options_;
  AgentAccess access_;
  IoWatchdog watchdog_;
  WaitLimits wait_;
  std::mutex logging_;
};

void check_cache_options(const CacheOptions& options) {
  const bool fetches = options.action == CacheAction::warm || options.action == CacheAction::pin;
  if (!fetches && !(options.include.empty() && options.exclude.empty()))
    fail(ErrorCode::usage, "--include and --exclude are only for warm and pin", "leave them out");
  if (options.source.empty() && options.action == CacheAction::list) return;
  if (!is_web_source(options.source))
    fail_at(ErrorCode::usage, without_secrets(options.source),
            fmt::format("'cache {}' needs a source at hf://, s3://, http:// or https://",
                        to_string(options.action)),
            "write it like hf://ORG/REPO");
  if (is_hub_source(options.source)) hub_address_of(options.source);
}

}  // namespace

std::vector<CacheReport> manage_cache(const CacheOptions& options) {
  check_cache_options(options);
  const std::string given = find_via(options.via);
  const std::string via = given.empty() ? "localhost" : given;
  CacheClient client(options);
  const Dial first = client.dial(parse_host_port(via));
  if (!options.all_peers) return {client.manage(first, via)};

  std::vector<Peer> agents = client.ask<msg::Census>(first, via, msg::WantCensus{}).agents;
  std::ranges::sort(agents, {},
                    [](const Peer& peer) { return std::tie(peer.host, peer.contact.port); });
  allow_open_files(4 * kMostAgentsAtOnce);
  const Contact self{.network = namespace_identity("net"), .addresses = local_addresses({})};
  std::vector<CacheReport> reports(agents.size());
  ThreadPool().for_each(agents.size(), kMostAgentsAtOnce - 1, [&](std::size_t at) {
    reports[at] =
        client.manage(client.dial(rank_endpoints(self, agents[at].contact)), agents[at].host);
  });
  return reports;
}

}  // namespace weightcast
