#include "member/setup_steps.h"

#include <numeric>

#include "control/terms.h"
#include "core/parallelism.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

constexpr std::size_t kItemsPerMessage = 65'536;
constexpr std::size_t kMostWarnings = 20;

}  // namespace

SetupSteps::SetupSteps(const Context& context, JobRunner& jobs, TransferIo& io, TransferId id,
                       std::uint64_t session, const Transfer& transfer, Send send)
    : context_(context),
      jobs_(jobs),
      io_(io),
      id_(id),
      transfer_(transfer),
      send_(std::move(send)) {
  io.prepare({.terms = terms_of(transfer),
              .chunk_size = transfer.options.chunk_size,
              .limit_rate = transfer.options.limit_rate,
              .session = session},
             [this](msg::Begin begin, bool nccl) {
               has_nccl = nccl;
               if (!jobs_.stopped()) describe(std::move(begin));
             });
}

void SetupSteps::require_idle() const {
  if (!begin_ || running_ > 0) fail_unexpected_message();
}

void SetupSteps::run(std::function<JobRunner::Then(Store&, IoWatchdog&)> step) {
  ++running_;
  jobs_.run([store = io_.store(),
             step = std::move(step)](IoWatchdog& watchdog) { return step(*store, watchdog); },
            [this] { --running_; });
}

void SetupSteps::describe(msg::Begin begin) {
  if (!begin.terms.sources.empty()) origin_ = begin.terms.sources.front();
  const bool offers = offers_files(begin.terms, context_.rank, context_.self);
  run([this, begin = std::move(begin), offers](Store& store, IoWatchdog&) mutable {
    store.describe(begin, offers);
    return [this, begin] { send_(begin_.emplace(begin)); };
  });
}

void SetupSteps::on(const msg::List& /*order*/) {
  if (transfer_.operation == Operation::pull) {
    io_.list_origins();
    return;
  }
  require_idle();
  if (!begin_ || !begin_->source || source) fail_unexpected_message();
  run([this](Store& store, IoWatchdog& watchdog) {
    std::vector<Message> answer;
    std::size_t warnings = 0;
    const Store::Listing listing = store.list(watchdog, [&](std::string text) {
      if (++warnings <= kMostWarnings) answer.emplace_back(msg::Warning{std::move(text)});
    });
    if (warnings > kMostWarnings)
      answer.emplace_back(msg::Warning{fmt::format("and {} more", warnings - kMostWarnings)});
    for (std::string& page : pack_entries(listing.source->listing().entries()))
      answer.emplace_back(msg::Entries{std::move(page)});
    for (auto& page : in_pages(listing.reached, kItemsPerMessage))
      answer.emplace_back(msg::Reached{std::move(page)});
    answer.emplace_back(msg::Listed{listing.home});
    return [this, listed = listing.source, answer = std::move(answer)] {
      source = listed;
      std::ranges::for_each(answer, send_);
    };
  });
}

void SetupSteps::on(const msg::Mark& order) {
  require_idle();
  if (destination || !begin_ || !wants_copy(begin_->terms, context_.rank, context_.self))
    fail_unexpected_message();
  io_.stop_listing();
  run([this, order, job = chain({.low = context_.group}, {.low = id_}).low, post = jobs_.poster()](
          Store& store, IoWatchdog& watchdog) {
    const msg::Marked marked = store.mark(order, job, watchdog, [&](std::string text) {
      post([this, text = std::move(text)] { send_(msg::Warning{text}); });
    });
    return [this, marked] {
      destination = marked.path;
      send_(marked);
    };
  });
}

void SetupSteps::on(const msg::Look& /*order*/) {
  require_idle();
  if (!destination) fail_unexpected_message();
  run([this](Store& store, IoWatchdog&) {
    return [this, looked = store.look()] { send_(looked); };
  });
}

void SetupSteps::on(const msg::Compare& order) {
  require_idle();
  if (!source) fail_unexpected_message();
  check_granularity(order.granularity, 0);
  const auto files = std::make_shared<const std::vector<EntryId>>(
      from_runs(order.listed, source->listing().size()));
  const auto next = std::make_shared<std::atomic<std::size_t>>(0);
  for (std::size_t i = disk_workers(context_.cores, transfer_.options); i > 0; --i) {
    run([this, files, next, listed = source, chunk_bytes = order.granularity.chunk_bytes](
            Store&, IoWatchdog& watchdog) {
      Cursor cursor;
      const auto some = std::make_shared<decltype(hashed)>();
      for (std::size_t at = (*next)++; at < files->size(); at = (*next)++)
        (*some)[(*files)[at]] = hash_file(*listed, (*files)[at], chunk_bytes, cursor, watchdog);
      return [this, some] {
        hashed.merge(*some);
        if (running_ == 1) send_fingerprints();
      };
    });
  }
}

void SetupSteps::send_fingerprints() {
  std::vector<Digest> fingerprints;
  fingerprints.reserve(hashed.size());
  for (const auto& [listed, digests] : hashed)
    fingerprints.push_back(std::accumulate(digests.begin(), digests.end(), Digest{}, chain));
  for (auto& page : in_pages(fingerprints, kItemsPerMessage))
    send_(msg::Fingerprints{std::move(page)});
}

std::string SetupSteps::path_in_use() const {
  if (transfer_.operation == Operation::pull)
    return origin_ + (destination ? " or " + *destination : "");
  if (transfer_.destination.empty() || !destination) return transfer_.source;
  return begin_ && begin_->source ? transfer_.source + " or " + transfer_.destination
                                  : transfer_.destination;
}

}  // namespace weightcast
