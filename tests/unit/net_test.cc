#include <sys/socket.h>

#include <future>
#include <thread>

#include "base/pacer.h"
#include "net/addresses.h"
#include "net/dialer.h"
#include "net/listener.h"
#include "support.h"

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
    EXPECT_EQ(dial({"guess", Greeting::kAnyJob, true}, {purpose}).value_or(Error{}).code,
              ErrorCode::auth);
  }
}

TEST(Opening, TheWrongJobOrMemberIsOnlyAWrongAddress) {
  EXPECT_EQ(dial({"guess", 2}, {}).value_or(Error{}).code, ErrorCode::network);
  EXPECT_THAT(dial({"secret", 1}, {.to = 4}).value_or(Error{}).cause, HasSubstr("another member"));
}

// Both ends of a connection, driven in turns by one thread.
struct TlsPair {
  TlsPair(const std::string& servers_key, std::uint64_t records_per_key)
      : client(Tls::Role::client, std::string(32, 'k'), records_per_key),
        server(Tls::Role::server, servers_key) {}

  void shake_hands() {
    for (int turn = 0; turn < 2; ++turn) {
      client.shake_hands();
      client.send_sealed(ends.first.get(), 0);
      server.take_in(ends.second.get(), MSG_DONTWAIT);
      server.shake_hands();
      server.send_sealed(ends.second.get(), 0);
      client.take_in(ends.first.get(), MSG_DONTWAIT);
    }
  }

  // Returns the bytes on the wire.
  ssize_t pass(const std::string& text) {
    EXPECT_EQ(client.seal(text), text.size());
    const ssize_t sent = client.send_sealed(ends.first.get(), 0);
    std::string heard(text.size(), '\0');
    server.receive(ends.second.get(), heard, MSG_DONTWAIT);
    EXPECT_EQ(heard, text);
    return sent;
  }

  std::pair<Fd, Fd> ends = make_socket_pair();
  Tls client;
  Tls server;
};

TEST(Tls, AnotherKeyIsRefused) {
  TlsPair pair(std::string(32, 'x'), Tls::kRecordsPerKey);
  EXPECT_THAT(error_of([&] { pair.shake_hands(); }).cause, HasSubstr("TLS failed"));
}

TEST(Tls, AKeyIsReplacedBeforeItWearsOut) {
  TlsPair pair(std::string(32, 'k'), 2);
  pair.shake_hands();
  const ssize_t usual = pair.pass("one");
  EXPECT_EQ(pair.pass("two"), usual);
  EXPECT_GT(pair.pass("six"), usual);
  EXPECT_EQ(pair.pass("ten"), usual);
}

TEST(Pacer, SpacesBatchesByTheirSize) {
  Pacer pacer(1000);
  const Clock::time_point now = Clock::time_point() + std::chrono::hours(1);
  const Clock::time_point first = pacer.book(500, now);
  EXPECT_LE(first, now);
  EXPECT_EQ(pacer.book(1, now) - first, std::chrono::milliseconds(500));
  EXPECT_EQ(Pacer(0).book(UINT32_MAX, now), now);
}

}  // namespace
}  // namespace weightcast
