#include "member/claim_exchange.h"

namespace weightcast {

void ClaimExchange::accept(Rank caller, std::unique_ptr<Connection> connection) {
  const auto line = lines_.insert(lines_.end(), {caller, std::move(connection)});
  line->connection->start(
      {.on_message = [this, line](const Envelope& envelope) { on_message(line, envelope.message); },
       .on_lost = [this, line](const Error&) { lines_.erase(line); }});
  send_offer(*line);
}

void ClaimExchange::on_message(std::list<Line>::iterator line, const Message& message) {
  if (const auto* claim = std::get_if<msg::Claim>(&message)) {
    if (claim->epoch.coordinator >= context_.size) fail_unexpected_message();
    line->theirs = *claim;
    handlers_.on_change();
  } else if (std::holds_alternative<msg::Newcomer>(message)) {
    line->is_newcomer = true;
  } else if (line->ours && is_one_of<msg::Rejoin, msg::Join>(message)) {
    std::unique_ptr<Connection> accepted = std::move(line->connection);
    lines_.erase(line);
    handlers_.on_accepted(std::move(accepted), message);
  } else {
    fail_unexpected_message();
  }
}

void ClaimExchange::abstain() {
  for (Line& line : lines_) {
    if (!line.theirs || line.theirs->kind != msg::Claim::Kind::tentative) continue;
    line.theirs.reset();
    line.connection->send(0, msg::Newcomer{});
  }
}

void ClaimExchange::send_offer(Line& line) const {
  const auto found = offers_.find(line.rank);
  if (found != offers_.end() &&
      std::exchange(line.ours, found->second.claim) != found->second.claim)
    line.connection->send(0, found->second.claim);
}

void ClaimExchange::offer(std::map<Rank, Offer> offers) {
  offers_ = std::move(offers);
  std::erase_if(calls_, [&](const auto& item) { return !offers_.contains(item.first); });
  std::erase_if(lines_,
                [&](const Line& line) { return line.ours && !offers_.contains(line.rank); });
  for (Line& line : lines_) send_offer(line);
  const std::set<Rank> reached = connected();
  for (const auto& [rank, each] : offers_) {
    if (reached.contains(rank)) {
      calls_[rank].refusing_since.reset();
    } else if (each.calls) {
      dial(rank);
    }
  }
}

void ClaimExchange::dial(Rank rank) {
  static constexpr Seconds kPause{0.3};
  Call& call = calls_[rank];
  if (call.dialing || context_.loop.now() < call.next) return;
  call.dialing = handlers_.dial(
      rank, context_.roster[rank].contact,
      [this, rank, &call](std::unique_ptr<Connection> connection, bool refused) {
        const Clock::time_point now = context_.loop.now();
        call.refusing_since =
            refused ? std::optional(call.refusing_since.value_or(now)) : std::nullopt;
        call.next = now + to_duration(kPause);
        const std::shared_ptr<void> finished = std::move(call.dialing);
        if (connection) {
          accept(rank, std::move(connection));
        } else if (std::ranges::none_of(
                       calls_, [](const auto& item) { return item.second.dialing != nullptr; })) {
          handlers_.on_change();
        }
      });
}

std::optional<ClaimExchange::Taken> ClaimExchange::take(
    const std::function<bool(const msg::Claim&)>& is_acceptable) {
  auto best = lines_.end();
  msg::Claim its;
  for (auto line = lines_.begin(); line != lines_.end(); ++line) {
    const auto& claim = line->theirs;
    if (!claim || !is_acceptable(*claim)) continue;
    const bool is_tentative = claim->kind == msg::Claim::Kind::tentative;
    const bool is_better = is_tentative == (its.kind == msg::Claim::Kind::tentative)
                               ? claim->epoch.supersedes(its.epoch)
                               : !is_tentative;
    if (best != lines_.end() && !is_better) continue;
    best = line;
    its = *claim;
  }
  if (best == lines_.end()) return std::nullopt;
  Taken taken{std::move(best->connection), its.epoch};
  lines_.erase(best);
  return taken;
}

void ClaimExchange::close() {
  offer({});
  lines_.clear();
}

std::set<Rank> ClaimExchange::connected() const {
  std::set<Rank> ranks;
  for (const Line& line : lines_) ranks.insert(line.rank);
  return ranks;
}

std::set<Rank> ClaimExchange::newcomers() const {
  std::set<Rank> ranks;
  for (const Line& line : lines_) {
    if (line.is_newcomer) ranks.insert(line.rank);
  }
  return ranks;
}

std::map<Rank, Seconds> ClaimExchange::refusing() const {
  std::map<Rank, Seconds> spans;
  for (const auto& [rank, call] : calls_) {
    if (call.refusing_since) spans[rank] = context_.loop.now() - *call.refusing_since;
  }
  return spans;
}

}  // namespace weightcast
