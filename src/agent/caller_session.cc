#include "agent/caller_session.h"

#include "base/system.h"
#include "origin/folder_origin.h"
#include "origin/sources.h"

namespace weightcast {
namespace {

// The caller has the origin to fall back on, so it is not to try again here. And to the session, a
// failure of the network means that the caller's own connection has broken.
template <class Work>
auto as_final_answer(const Work& work) try {
  return work();
} catch (const Failure& failure) {
  Error error = failure.error();
  if (error.code == ErrorCode::network) error.code = ErrorCode::source;
  throw Failure(error);
}

// What one connection has said about its use of the cache.
struct CacheUse {
  // With --no-auth, anyone would have the agent's rights at the Hub.
  [[nodiscard]] CallerRights rights() const {
    CallerRights rights{.request_payer = use.request_payer,
                        .s3_endpoint = use.s3_endpoint,
                        .is_trusted = !service.open};
    if (const std::string token = use.hub_token.value_or(""); !token.empty() || service.open)
      rights.hub_token = HubToken{token, "the caller's environment"};
    return rights;
  }

  [[nodiscard]] std::shared_ptr<CachePull> start_pull(const std::string& source,
                                                      const std::function<void(std::string)>& warn,
                                                      const WaitLimits& wait) const {
    return std::make_shared<CachePull>(*service.cache, source, use, rights(), warn,
                                       WaitLimits{service.peer_timeout, wait.watchdog, wait.check});
  }

  AgentService& service;
  msg::UseCache use;
};

class CacheReader final : public OriginReader {
 public:
  CacheReader(const CacheUse& use, std::string source) : use_(use), source_(std::move(source)) {}

  void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
            const WaitLimits& wait) override {
    if (part != Part::bytes) fail_unexpected_message();
    as_final_answer([&] {
      if (!pull_) join_pull(wait);
      for (const Stretch& stretch : stretches) {
        Cutter cutter(stretch, take);
        const auto receipt = pull_->read(
            stretch.pin, stretch.offset, stretch.bytes(), [&](auto bytes) { cutter.add(bytes); },
            wait);
        receipt_.provenance += receipt.provenance;
        std::ranges::copy(receipt.copies, std::back_inserter(receipt_.copies));
      }
    });
  }

  std::optional<msg::CacheReceipt> take_receipt() override { return std::exchange(receipt_, {}); }

 private:
  // Another member of the caller's group may have listed, at another agent.
  void join_pull(const WaitLimits& wait) {
    RecentPulls& pulls = use_.service.pulls;
    pull_ = pulls.find(use_.use.call);
    if (!pull_)
      pull_ = pulls.add(use_.use.call, use_.start_pull(source_, [](const std::string&) {}, wait));
    reading_ = pull_->begin_reading();
  }

  const CacheUse& use_;
  std::string source_;
  std::shared_ptr<CachePull> pull_;
  std::shared_ptr<void> reading_;
  msg::CacheReceipt receipt_;
};

class CacheOrigin final : public Origin {
 public:
  CacheOrigin(const CacheUse& use, const std::string& source)
      : Origin(without_secrets(source)), use_(use), source_(source) {}

  [[nodiscard]] std::size_t usual_streams() const override { return 1; }

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    const auto pull =
        as_final_answer([&] { return use_.start_pull(source_, selection.warn, wait); });
    Catalog catalog = pull->take_catalog();
    use_.service.pulls.add(use_.use.call, pull);
    return catalog;
  }

  std::unique_ptr<OriginReader> open() override {
    return std::make_unique<CacheReader>(use_, source_);
  }

 private:
  const CacheUse& use_;
  std::string source_;
};

// Reading is what finds a damaged file, so it reads those that are held too.
Provenance warm(CachePull& pull, const WaitLimits& wait) {
  constexpr std::uint64_t kBytesAtOnce = 16 << 20;
  const auto reading = pull.begin_reading();
  Provenance provenance;
  for (const std::size_t file : pull.files()) {
    const Pin& pin = pull.source().listing->files[file].pin;
    for (std::uint64_t offset = 0; offset < pin.size; offset += kBytesAtOnce) {
      provenance += pull.read(
                            pin, offset, std::min(kBytesAtOnce, pin.size - offset),
                            [&](std::span<const char>) { wait.check(); }, wait)
                        .provenance;
    }
  }
  return provenance;
}

CacheReport manage(const CacheUse& use, const msg::CacheRequest& request, const Channel& channel,
                   const WaitLimits& wait) {
  DiskCache& disk = use.service.cache->disk;
  CacheReport report{.host = local_host_name()};
  std::vector<ListingPtr> versions;
  if (request.action == CacheAction::warm || request.action == CacheAction::pin) {
    const auto pull = use.start_pull(
        request.source,
        [&](std::string text) { channel.send(msg::Warning{std::move(text)}, wait); }, wait);
    // First, so that nothing evicts its first files while the last are coming.
    if (request.action == CacheAction::pin)
      disk.pin(pull->source().listing, pull->objects(), pull->source().is_public);
    report.fetched = warm(*pull, wait);
    versions = {pull->source().listing};
  } else if (request.action == CacheAction::list || !request.source.empty()) {
    versions = disk.versions_of(request.source);
  }
  if (request.action == CacheAction::unpin) {
    for (const ListingPtr& listing : versions) disk.unpin(*listing);
  }
  if (request.action == CacheAction::remove && !versions.empty())
    report.bytes_removed = disk.remove(std::exchange(versions, {}));
  for (const ListingPtr& listing : versions) report.sources.push_back(disk.describe(*listing));
  report.capacity = disk.objects()->capacity();
  report.bytes_held = disk.objects()->counts().bytes;
  return report;
}

}  // namespace

void serve_caller(const std::shared_ptr<AgentService>& service, const Channel& channel,
                  const std::string& caller, const WaitLimits& wait) {
  std::optional<CacheUse> use;
  const auto checked_use = [&]() -> const CacheUse& {
    if (!use) fail_unexpected_message();
    if (!service->cache)
      fail(ErrorCode::source, "the agent keeps no cache", "start it with --cache");
    return *use;
  };
  const auto locate = [&](const std::string& root) -> std::shared_ptr<Origin> {
    service->log(LogLevel::debug, fmt::format("{} asks for {}", caller, without_secrets(root)));
    if (use) return std::make_shared<CacheOrigin>(checked_use(), root);
    return make_folder_origin(service->exports.locate(root), {service, &service->exports});
  };
  const auto on_other = [&](const Message& request, const WaitLimits& working) {
    if (!use) {
      use.emplace(CacheUse{*service, expect<msg::UseCache>(request)});
    } else if (std::holds_alternative<msg::WantCensus>(request)) {
      channel.send(msg::Census{checked_use().service.cache->agents(working)}, wait);
    } else {
      const auto& asked = expect<msg::CacheRequest>(request);
      channel.send(msg::CacheAnswer{as_final_answer(
                       [&] { return manage(checked_use(), asked, channel, working); })},
                   wait);
    }
  };
  const Meter meter(service->watchdog.time);  // by which it decides what to compress
  serve_origin(channel, service->transports,
               {locate, [&](const Error& error) { service->log_refusal(caller, error.message()); },
                on_other},
               service->counts.own, wait);
}

}  // namespace weightcast
