#include "weightcast/first_rank.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "engine/blocking_client.h"
#include "launch/launchers.h"
#include "wire/protobuf.h"

namespace weightcast {
namespace {

// What each rank tells the others when it has arrived.
struct Arrival {
  bool whole_job = true;
  std::string host;
  std::uint64_t network = 0;
  std::uint32_t pid = 0;
  std::optional<std::uint32_t> local_rank;

  [[nodiscard]] bool shares_node_with(const Arrival& other) const {
    return host == other.host && network == other.network;
  }
};

struct NodeRanks {
  std::vector<Rank> ranks;  // the first rank comes first
  Rank local_rank = 0;
};

// Where a launcher has put several of its nodes on one machine, each local rank 0 begins another.
NodeRanks node_of(Rank self, const std::vector<Arrival>& arrivals) {
  std::vector<Rank> ranks;
  bool has_first = false;
  for (Rank rank = 0; rank < arrivals.size(); ++rank) {
    if (!arrivals[rank].shares_node_with(arrivals[self])) continue;
    const bool is_first = arrivals[rank].local_rank == 0U;
    if (is_first && has_first) {
      if (rank > self) break;
      ranks.clear();
    }
    has_first = has_first || is_first;
    ranks.insert(is_first ? ranks.begin() : ranks.end(), rank);
  }
  const auto place = static_cast<Rank>(std::ranges::find(ranks, self) - ranks.begin());
  return {std::move(ranks), place};
}

}  // namespace

class FirstRank::Impl {
 public:
  Impl(GroupOptions options, Scope scope, const Cancellation& cancellation)
      : options_(std::move(options)),
        limits_(BlockingClient::Limits::of(cancellation, std::nullopt)) {
    if (!options_.hosts.empty() || options_.local != 0) {
      weightcast::fail(ErrorCode::usage, "ranks that weightcast starts cannot take turns",
                       "run under a launcher, or give --rank, --world-size and --coordinator");
    }
    options_.min_members = 0;
    std::optional<Launch> launch =
        options_.alone ? std::nullopt : detect_launcher(environment_variable);
    // Processes that one of its ranks has spawned all inherit that rank's variables.
    if (launch && options_.world_size && options_.world_size != launch->size) launch.reset();
    if (scope == Scope::node && launch && launch->local_rank && launch->local_size) {
      join_node({.rank = launch->local_rank,
                 .size = launch->local_size,
                 .job = launch->coordinator + " " + launch->job + " " + launch->node});
    } else {
      join_job(scope, launch ? launch->local_rank : std::nullopt);
    }
    if (!is_first) meet(0);
  }

  // The one barrier at which the first ranks arrive last.
  void meet(int own_status) {
    if (!member_) return;
    const std::unique_ptr<BlockingClient> member = std::move(member_);
    // All others are waiting already, so this is quick, and they should get the status.
    if (within_node_ && is_first) limits_.request = [] { return Cancellation::Request::none; };
    const std::vector<std::string> words = with_rank_numbers_explained(
        [&] { return member->barrier(std::to_string(own_status), limits_); });
    status = static_cast<int>(parse_unsigned(words.at(first_)).value_or(1));
  }

  void fail(const std::string& why) {
    if (!member_) return;
    constexpr std::size_t kLongestReason = 4096;
    std::exchange(member_, nullptr)
        ->leave(make_error(ErrorCode::first_rank_failed,
                           "the rank that went first failed: " + why.substr(0, kLongestReason),
                           "see its own output"));
  }

  bool is_first = true;
  int status = 0;

 private:
  void join_job(Scope scope, std::optional<int> local_rank) {
    const Membership membership = resolve_membership(options_, environment_variable, true);
    if (membership.size == 1) return;
    member_ = std::make_unique<BlockingClient>(membership, options_);
    member_->form(limits_);
    const std::vector<Arrival> arrivals = exchange({.whole_job = scope == Scope::job,
                                                    .host = membership.host,
                                                    .network = namespace_identity("net"),
                                                    .pid = static_cast<std::uint32_t>(::getpid()),
                                                    .local_rank = local_rank});
    const NodeRanks node = node_of(membership.rank, arrivals);
    first_ = node.ranks.front();
    is_first = node.local_rank == 0;
    if (scope == Scope::job) return;
    // Rank 0 may be gone long before another node is done, so each node goes on by itself.
    member_.reset();
    options_.token = membership.credentials.token.value_or("");
    join_node({.rank = node.local_rank,
               .size = node.ranks.size(),
               .job = fmt::format("of process {}", arrivals[first_].pid)});
  }

  std::vector<Arrival> exchange(const Arrival& own) {
    std::vector<Arrival> arrivals;
    BlockingClient::Limits limits = limits_;
    limits.since = Clock::now();
    limits.timeout = options_.join_timeout;
    try {
      for (const std::string& word : member_->barrier(encode(own), limits))
        arrivals.push_back(decode<Arrival>(word));
    } catch (const Failure& failure) {
      if (failure.error().code != ErrorCode::timeout) throw;
      throw Failure(on_host(
          make_error(ErrorCode::timeout, "some ranks have formed a group instead of taking turns",
                     "make the same calls on every rank, in the same order"),
          own.host));
    }
    if (std::ranges::count(arrivals, own.whole_job, &Arrival::whole_job) < std::ssize(arrivals)) {
      throw Failure(on_host(make_error(ErrorCode::mismatch, "the ranks disagree on the scope",
                                       "give every rank the same one"),
                            own.host));
    }
    return arrivals;
  }

  void join_node(Launch launch) {
    first_ = 0;
    is_first = launch.rank == 0;
    if (launch.size == 1) return;
    launch.name = "this node";
    launch.coordinator = "127.0.0.1";
    launch.job += " " + options_.name;
    within_node_ = true;
    options_.send_invitation = nullptr;
    Membership membership = membership_in(launch, options_);
    membership.local = true;
    member_ = std::make_unique<BlockingClient>(membership, options_);
    with_rank_numbers_explained([&] { member_->form(limits_); });
  }

  template <class Call>
  std::invoke_result_t<Call> with_rank_numbers_explained(const Call& call) const {
    try {
      return call();
    } catch (const Failure& failure) {
      Error error = failure.error();
      if (!within_node_ || error.code == ErrorCode::first_rank_failed) throw;
      error.cause = "among this node's ranks, " + error.cause;
      throw Failure(error);
    }
  }

  GroupOptions options_;
  BlockingClient::Limits limits_;
  std::unique_ptr<BlockingClient> member_;  // null once nobody waits
  Rank first_ = 0;                          // of this node, in that member's group
  bool within_node_ = false;
};

FirstRank FirstRank::enter(const GroupOptions& options, Scope scope,
                           const Cancellation& cancellation) {
  return FirstRank(std::make_unique<Impl>(options, scope, cancellation));
}

FirstRank::FirstRank(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
FirstRank::FirstRank(FirstRank&& other) noexcept = default;
FirstRank& FirstRank::operator=(FirstRank&& other) noexcept = default;
FirstRank::~FirstRank() = default;

bool FirstRank::is_first() const { return impl_->is_first; }

int FirstRank::status() const { return impl_->status; }

void FirstRank::leave(int status) {
  if (impl_->is_first) impl_->status = status;
  impl_->meet(status);
}

void FirstRank::fail(const std::string& why) { impl_->fail(why); }

}  // namespace weightcast
