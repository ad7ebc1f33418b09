#include "engine/joiner.h"

#include <algorithm>

#include "base/fail.h"
#include "net/addresses.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToDial{10};
// The pause grows with the wait, so a rank 0 that is a moment late costs only a moment.
constexpr Seconds kShortestPause{0.002};
constexpr Seconds kLongestPause{0.5};
// Enough for a resolver's hiccup. After that, the name is taken to be misspelt.
constexpr Seconds kLookupTimeout{3};
constexpr Seconds kBetweenSearches{0.5};
// The first members of a host may be gone too.
constexpr std::size_t kPortsSearched = 4;

}  // namespace

Joiner::Joiner(const HostContext& context, Seconds first_pause, std::optional<Contact> referred,
               Handlers handlers)
    : context_(context),
      handlers_(std::move(handlers)),
      referred_(std::move(referred)),
      pause_(context.loop),
      search_pause_(context.loop) {
  pause_.after(first_pause, [this] { find(); });
  if (!context.membership.member_ports.empty())
    search_pause_.after(kBetweenSearches, [this] { search(); });
}

void Joiner::find() {
  const Membership& membership = context_.membership;
  NameDialer::Target target{.hosts = {membership.coordinator},
                            .ports = membership.coordinator_ports};
  if (const auto& contact = referred_ ? referred_ : membership.coordinator_contact)
    target = {.known = rank_endpoints(context_.self.contact, *contact)};
  referred_.reset();
  dialer_ = std::make_unique<NameDialer>(
      context_.event_loop, membership.credentials, std::move(target),
      Introduction{.purpose = Purpose::join, .from = context_.rank}, kTimeToDial,
      Dialer::Handlers{handlers_.on_connected, std::bind_front(&Joiner::on_failed, this)});
}

// Whatever else answers at those ports is no concern of ours, so failures are not reported.
void Joiner::search() {
  const Membership& membership = context_.membership;
  NameDialer::Target target{.hosts = membership.other_hosts, .ports = membership.member_ports};
  target.hosts.insert(target.hosts.end(), {"127.0.0.1", membership.coordinator});
  target.ports.resize(std::min(target.ports.size(), kPortsSearched));
  searcher_ = std::make_unique<NameDialer>(
      context_.event_loop, membership.credentials, std::move(target),
      Introduction{.purpose = Purpose::join, .from = context_.rank, .link = membership.rendezvous},
      kTimeToDial, Dialer::Handlers{handlers_.on_connected, [this](const Error&) {
                                      search_pause_.after(kBetweenSearches, [this] { search(); });
                                    }});
}

void Joiner::on_failed(const Error& error) {
  if (!dialer_->found_an_address()) {
    on_unknown_host(error);
  } else if (error.code == ErrorCode::network) {
    try_again(error);
  } else {
    Error refusal = error;
    refusal.cause = "cannot join rank 0 at " + error.cause;
    std::exchange(handlers_, {}).on_refused(refusal);
  }
}

void Joiner::on_unknown_host(const Error& error) {
  if (context_.membership.name_may_appear_later || Clock::now() - began_ < kLookupTimeout) {
    try_again(error);
  } else {
    std::exchange(handlers_, {}).on_refused(error);
  }
}

void Joiner::try_again(const Error& error) {
  last_error_ = error;
  const Seconds waited = Clock::now() - began_;
  // A rank 0 that has sent its addresses is listening already, so it will not turn up later.
  if (context_.membership.coordinator_contact && waited > context_.options.peer_timeout) {
    std::exchange(handlers_, {}).on_refused(trouble());
    return;
  }
  pause_.after(std::clamp(waited / 8, kShortestPause, kLongestPause), [this] { find(); });
}

Error Joiner::trouble() const {
  Error error = last_error_.value_or(make_error(ErrorCode::network, "no answer", ""));
  error.cause = fmt::format("rank 0 was not reached on {} ({})", context_.membership.coordinator,
                            error.cause);
  if (!error.remedy.empty()) return error;
  const Membership& membership = context_.membership;
  if (membership.coordinator_contact) {
    error.remedy =
        "every member must be able to connect back to rank 0, so run it inside their "
        "network, and open --port-range in any firewall";
  } else if (!membership.coordinator_variable.empty()) {
    error.remedy = fmt::format(
        "check that it is running and that no firewall is in the way; if {} is not its host, pass "
        "--coordinator HOST",
        membership.coordinator_variable);
  } else {
    error.remedy =
        "check that it is running, that the address is its own, and that no firewall is in the way";
  }
  return error;
}

}  // namespace weightcast
