// The life of a member that rank 0 started: join, run each transfer it is sent, and leave.
#include <poll.h>
#include <unistd.h>

#include <array>

#include "base/system.h"
#include "engine/bench/bench_group.h"
#include "engine/blocking_client.h"
#include "launch/locality.h"
#include "launch/orders.h"
#include "weightcast/group.h"

namespace weightcast {
namespace {

class OrderReader {
 public:
  OrderReader(int input, Cancellation cancellation)
      : input_(input), cancellation_(std::move(cancellation)) {}

  // Empty once there will be no more.
  std::optional<std::string> next_line(const std::function<bool()>& worth_waiting) {
    constexpr int kPollMilliseconds = 50;
    while (text_.find('\n') == std::string::npos) {
      if (ended_ || cancellation_.request() != Cancellation::Request::none || !worth_waiting()) {
        return std::nullopt;
      }
      read(kPollMilliseconds);
    }
    std::string line = text_.substr(0, text_.find('\n'));
    text_.erase(0, line.size() + 1);
    return line;
  }

  // The end of the input means that rank 0 is done with us, or dead.
  Cancellation::Request request() {
    read(0);
    return ended_ ? Cancellation::Request::leave : cancellation_.request();
  }

 private:
  void read(int milliseconds) {
    constexpr std::size_t kLongestLine = 64 << 20;
    pollfd readable{.fd = input_, .events = POLLIN};
    if (ended_ || ::poll(&readable, 1, milliseconds) <= 0) return;
    std::array<char, 16 << 10> piece{};
    const ssize_t got = ::read(input_, piece.data(), piece.size());
    if (got > 0) text_.append(piece.data(), static_cast<std::size_t>(got));
    ended_ =
        got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN) || text_.size() > kLongestLine;
  }

  int input_;
  Cancellation cancellation_;
  std::string text_;
  bool ended_ = false;
};

}  // namespace

void run_started_member(int input, const Cancellation& cancellation) {
  OrderReader orders(input, cancellation);
  Invitation invitation = read_invitation(orders.next_line([] { return true; }).value_or(""));
  adopt_settings(invitation.settings);
  invitation.membership.locality =
      find_locality(invitation.membership.locality, environment_variable);
  // Rank 0 keeps the time for all of us.
  const BlockingClient::Limits limits{.request = [&] { return orders.request(); }};

  BlockingClient member(invitation.membership, invitation.options);
  member.form(limits);
  // An unplugged host sees no end of its input, but it does notice that rank 0 is gone.
  while (const auto line =
             orders.next_line([&] { return member.in_group() && !member.has_lost_rank_0(); })) {
    const Order order = read_order(*line);
    if (order.transfer) member.run(*order.transfer, limits);
    if (order.bench) bench_as(member, *order.bench, limits);
  }
}

}  // namespace weightcast
