#include "pull/origin_lister.h"

#include <mutex>
#include <unordered_map>

#include "base/fail.h"
#include "origin/replicas.h"
#include "wire/catalog_pages.h"

namespace weightcast {
namespace {

constexpr std::size_t kMostListerWarnings = 40;

// Lets peers read the objects of one catalog, and nothing else that our credentials would open.
class FencedOrigin final : public Origin {
 public:
  FencedOrigin(std::shared_ptr<Origin> origin, std::shared_ptr<const Catalog> catalog)
      : Origin(origin->name()), origin_(std::move(origin)), catalog_(std::move(catalog)) {
    for (const Pin& pin : catalog_->replicas.front().pins) {
      if (pin.size > 0) pins_.emplace(pin.key, &pin);
    }
  }

  [[nodiscard]] std::size_t usual_streams() const override { return origin_->usual_streams(); }
  Catalog list(const Selection& /*selection*/, const WaitLimits& /*wait*/) override {
    fail_unexpected_message();
  }
  std::unique_ptr<OriginReader> open() override { return std::make_unique<Reader>(*this); }

 private:
  class Reader final : public OriginReader {
   public:
    explicit Reader(const FencedOrigin& fence) : fence_(fence), reader_(fence.origin_->open()) {}

    void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
              const WaitLimits& wait) override {
      for (const Stretch& stretch : stretches) {
        const auto [first, last] = fence_.pins_.equal_range(stretch.pin.key);
        if (part != Part::bytes || std::none_of(first, last, [&](const auto& item) {
              return *item.second == stretch.pin;
            }))
          fail_unexpected_message();
      }
      reader_->read(stretches, part, take, wait);
    }

   private:
    const FencedOrigin& fence_;
    std::unique_ptr<OriginReader> reader_;
  };

  std::shared_ptr<Origin> origin_;
  std::shared_ptr<const Catalog> catalog_;
  std::unordered_multimap<std::string_view, const Pin*> pins_;
};

Catalog list_sources(const PullConfig& config, const Selection& selection, const WaitLimits& wait) {
  if (config.catalog) return *config.catalog;
  std::optional<Error> hub_failure;
  Catalog catalog =
      list_replicas(config.origins, selection, wait, [&](const Origin& origin, const Error& error) {
        if (&origin == config.origins.front().get()) hub_failure = error;
        if (&origin == config.origins.back().get() && config.needs_last_source) {
          fail_at(
              ErrorCode::usage, origin.name(),
              fmt::format("this was taken as one more source, and cannot be one: {}", error.cause),
              "with --delete, name only sources that hold the files, and then one destination");
        }
        selection.warn(dropped_line(origin.name(), error));
      });
  if (!config.cache_of || config.via) return catalog;
  // Only the Hub knows the commit and the blobs' names.
  if (hub_failure) throw Failure(*hub_failure);
  return as_hub_cache(catalog, *config.origins.front());
}

}  // namespace

OriginLister::OriginLister(const HostContext& context, JobRunner& jobs,
                           std::shared_ptr<const PullConfig> config, Send send)
    : context_(context), jobs_(jobs), config_(std::move(config)), send_(std::move(send)) {}

void OriginLister::list(const TransferOptions& options) {
  if (std::exchange(listing_, true)) fail_unexpected_message();
  jobs_.run_stream(
      [this, config = config_, include = options.include, exclude = options.exclude,
       stood_down = stood_down_, silence = context_.options.peer_timeout, host = context_.self.host,
       post = jobs_.poster()](IoWatchdog& watchdog) {
        const WaitLimits wait{silence, watchdog, [&] {
                                if (*stood_down || watchdog.stopped())
                                  fail(ErrorCode::cancelled, "the listing is no longer needed", "");
                              }};
        std::mutex mutex;
        std::vector<Message> messages;
        const Selection selection{include, exclude, [&](std::string text) {
                                    const std::scoped_lock lock(mutex);
                                    if (messages.size() < kMostListerWarnings)
                                      messages.emplace_back(msg::Warning{std::move(text)});
                                  }};
        std::shared_ptr<const Catalog> catalog;
        try {
          catalog = std::make_shared<const Catalog>(list_sources(*config, selection, wait));
          std::ranges::move(pack_catalog(*catalog), std::back_inserter(messages));
        } catch (const RetryableError& error) {
          const bool general = error.kind == RetryableError::Kind::broken ||
                               error.kind == RetryableError::Kind::throttled;
          messages = {msg::Refusal{on_host(error.error(), host), general}};
        } catch (const Failure& failure) {
          messages = {msg::Refusal{on_host(failure.error(), host),
                                   failure.error().code == ErrorCode::limit ||
                                       failure.error().code == ErrorCode::usage}};
        }
        post([this, catalog, messages = std::move(messages)] {
          listing_ = false;
          catalog_ = catalog;
          for (const Message& message : messages) send_(message);
        });
      },
      [this](const Error& error) { send_(msg::Refusal{on_host(error, context_.self.host)}); });
}

void OriginLister::serve(Socket socket) {
  if (!catalog_ || jobs_.stopped()) return;
  if (!served_)
    served_ = std::make_shared<FencedOrigin>(config_->origins.at(catalog_->replicas.front().source),
                                             catalog_);
  jobs_.run_stream(
      [origin = served_, transports = config_->transports, counts = counts_,
       channel = std::make_shared<Channel>(std::move(socket)),
       silence = context_.options.peer_timeout](IoWatchdog& watchdog) {
        serve_origin(*channel, *transports, {[&](const std::string&) { return origin; }}, *counts,
                     WaitLimits::until_stopped(silence, watchdog));
      },
      [](const Error&) {});
}

std::shared_ptr<Origin> make_proxy_origin(const HostContext& context, TransferId transfer,
                                          Rank rank, std::shared_ptr<Transports> transports) {
  const Introduction introduction{.purpose = Purpose::origin,
                                  .from = context.rank,
                                  .to = rank,
                                  .group = context.group,
                                  .transfer = transfer};
  const auto dial = [endpoints = context.ways_to(rank),
                     credentials = context.membership.credentials,
                     introduction](const WaitLimits& wait) {
    return dial_channel(endpoints, credentials, introduction, wait);
  };
  return make_remote_origin("the source by way of " + describe(context.roster, rank), "", dial,
                            false, std::move(transports));
}

}  // namespace weightcast
