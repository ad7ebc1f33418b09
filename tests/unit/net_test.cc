#include <future>
#include <thread>

#include "net/addresses.h"
#include "net/dialer.h"
#include "net/listener.h"
#include "support.h"
#include "transport/pacer.h"
#include "transport/tcp/tcp_stream.h"

namespace weightcast {
namespace {

std::vector<std::string> ips(std::vector<InterfaceAddress> ours,
                             std::vector<InterfaceAddress> theirs) {
  std::vector<std::string> result;
  for (const Endpoint& endpoint :
       rank_endpoints({1, 1, std::move(ours)}, {2, 1, std::move(theirs)})) {
    result.push_back(endpoint.ip);
  }
  return result;
}

TEST(Addresses, TheFastestSharedNetworkComesFirstAndDockersNever) {
  EXPECT_THAT(ips({{"172.17.0.1", 16}, {"10.0.0.1", 24, 1000}, {"10.1.0.1", 24, 100'000}},
                  {{"172.17.0.1", 16}, {"10.0.0.2", 24, 1000}, {"10.1.0.2", 24, 100'000}}),
              ElementsAre("10.1.0.2", "10.0.0.2"));
}

TEST(Addresses, AtEqualSpeedTheManagementNetworkComesLast) {
  EXPECT_THAT(ips({{"10.0.0.1", 24, 1, 1500, true}, {"fd00::1", 64, 1, 1500}},
                  {{"10.0.0.2", 24, 1, 1500}, {"fd00::2", 64, 1, 1500}}),
              ElementsAre("fd00::2", "10.0.0.2"));
}

TEST(Addresses, HostAndPortAreToldApart) {
  EXPECT_EQ(parse_host_port("n0:80").port, 80);
  EXPECT_EQ(parse_host_port("fd00::1").host, "fd00::1");
  EXPECT_EQ(parse_host_port("[fd00::1]:80").host, "fd00::1");
  for (const char* text : {"", ":80", "n0:", "n0:0", "n0:65536", "n0:x"}) {
    EXPECT_THROW(parse_host_port(text), Failure) << text;
  }
}

TEST(Credentials, AProofIsGoodForOneSideOfOneConversation) {
  using Side = Credentials::Side;
  const Credentials ours{.token = "secret"};
  const std::string proof = ours.prove(Side::caller, "hello");
  EXPECT_TRUE(ours.accepts(Side::caller, "hello", proof));
  EXPECT_FALSE(ours.accepts(Side::listener, "hello", proof));
  EXPECT_FALSE(ours.accepts(Side::caller, "hullo", proof));
  EXPECT_FALSE(Credentials{.token = "other"}.accepts(Side::caller, "hello", proof));
}

// Dials a listener that is rank 0, has the token "secret" and belongs to job 1.
std::optional<Error> dial(const Credentials& credentials, const Introduction& introduction) {
  std::promise<std::optional<Error>> result;
  std::optional<Listener> listener;
  std::optional<Dialer> dialer;
  EventLoop loop([](const Error& error) { ADD_FAILURE() << error.message(); });
  loop.post([&] {
    listener.emplace(loop, Acceptor::listen(loop, {"127.0.0.1"}), Credentials{"secret", 1},
                     Listener::Handlers{[](const Introduction& caller) { return caller.to == 0; },
                                        [](const Introduction&, Socket) {}, [](const Error&) {}});
    dialer.emplace(
        loop, credentials, std::vector<Endpoint>{{"127.0.0.1", listener->port()}}, introduction,
        Seconds(60),
        Dialer::Handlers{[&](Socket, const Endpoint&) { result.set_value(std::nullopt); },
                         [&](const Error& error) { result.set_value(error); }});
  });
  auto outcome = result.get_future().get();
  loop.post([&] {
    dialer.reset();
    listener.reset();
  });
  return outcome;
}

TEST(Opening, EveryKindOfConnectionNeedsTheToken) {
  for (const Purpose purpose : {Purpose::join, Purpose::link, Purpose::bulk}) {
    EXPECT_FALSE(dial({"secret", 1}, {purpose}).has_value());
    EXPECT_EQ(dial({"guess", 1}, {purpose}).value_or(Error{}).code, ErrorCode::auth);
    EXPECT_EQ(dial({std::nullopt, 1}, {purpose}).value_or(Error{}).code, ErrorCode::auth);
  }
}

TEST(Opening, TheWrongJobOrMemberIsOnlyAWrongAddress) {
  EXPECT_EQ(dial({"guess", 2}, {}).value_or(Error{}).code, ErrorCode::network);
  EXPECT_THAT(dial({"secret", 1}, {.to = 4}).value_or(Error{}).cause, HasSubstr("another member"));
}

TEST(Pacer, SpacesBatchesByTheirSize) {
  Pacer pacer(1000);
  const Clock::time_point now = Clock::time_point() + std::chrono::hours(1);
  const Clock::time_point first = pacer.book(500, now);
  EXPECT_LE(first, now);
  EXPECT_EQ(pacer.book(1, now) - first, std::chrono::milliseconds(500));
  EXPECT_EQ(Pacer(0).book(UINT32_MAX, now), now);
}

// What every transport must do. Each has one line in the instantiation below.
struct Stream {
  std::unique_ptr<BatchSender> sender;
  std::unique_ptr<BatchReceiver> receiver;
};
using OpenStream = Stream (*)(std::uint32_t sender_batch, std::uint32_t receiver_batch);
using Conformance = testing::TestWithParam<OpenStream>;

TEST_P(Conformance, BatchesArriveWholeAndInOrder) {
  constexpr std::uint32_t kBatch = 1 << 20;
  const Stream stream = GetParam()(kBatch, kBatch);
  const auto headers_of = [](ChunkId n) {
    return std::vector<ChunkHeader>{{.chunk = n, .length = n * (kBatch / 8)},
                                    {.encoding = Encoding::zeros}};
  };
  const std::jthread sending([&] {
    for (ChunkId n = 0; n <= 8; ++n) {
      std::ranges::fill(stream.sender->lend(), static_cast<char>(n));
      stream.sender->send(headers_of(n));
    }
  });
  for (ChunkId n = 0; n <= 8; ++n) {
    const Batch batch = stream.receiver->receive();
    EXPECT_EQ(batch.headers, headers_of(n));
    EXPECT_EQ(std::ranges::count(batch.payload, static_cast<char>(n)), batch.headers[0].length);
  }
}

TEST_P(Conformance, InterruptingEndsABlockedCallOnEitherHalf) {
  const Stream stream = GetParam()(4096, 4096);
  auto receiving =
      std::async(std::launch::async, [&] { return error_of([&] { stream.receiver->receive(); }); });
  stream.receiver->interrupt();
  EXPECT_EQ(receiving.get().code, ErrorCode::network);

  const Stream unread = GetParam()(4096, 4096);
  auto sending = std::async(std::launch::async, [&] {
    return error_of([&] {
      while (!unread.sender->lend().empty()) unread.sender->send({{.length = 4096}});
    });
  });
  unread.sender->interrupt();
  EXPECT_EQ(sending.get().code, ErrorCode::network);
}

TEST_P(Conformance, AnOversizedBatchIsRefused) {
  const Stream stream = GetParam()(8192, 4096);
  stream.sender->lend();
  stream.sender->send({{.length = 8192}});
  EXPECT_EQ(error_of([&] { stream.receiver->receive(); }).code, ErrorCode::protocol);
}

Stream open_tcp(std::uint32_t sender_batch, std::uint32_t receiver_batch) {
  auto [from, to] = make_socket_pair();
  return {make_tcp_sender(std::move(from), sender_batch, Seconds(60)),
          make_tcp_receiver(std::move(to), receiver_batch)};
}
INSTANTIATE_TEST_SUITE_P(Tcp, Conformance, testing::Values(open_tcp));

}  // namespace
}  // namespace weightcast
