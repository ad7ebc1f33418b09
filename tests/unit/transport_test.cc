#include <arpa/inet.h>
#include <sys/socket.h>

#include <deque>
#include <future>
#include <thread>

#include "base/system.h"
#include "core/parallelism.h"
#include "plan/rounds.h"
#include "support.h"
#include "transport/nccl/dedicated_thread.h"
#include "transport/rdma/fabric_link.h"
#include "transport/rdma/libfabric.h"
#include "transport/rdma/ports.h"
#include "transport/rdma/rdma_stream.h"
#include "transport/tcp/tcp_stream.h"

namespace weightcast {
namespace {

// Both halves of a stream, over plain TCP or over one of libfabric's providers.
class Stream {
 public:
  static constexpr std::uint32_t kSlots = 4;

  Stream(const std::string& provider, std::uint32_t sender_batch, std::uint32_t receiver_batch,
         Seconds deadline = Seconds(60)) {
    if (provider.empty()) {
      sender = make_tcp_sender(from, sender_batch, sent);
      receiver = make_tcp_receiver(to, receiver_batch, received);
      return;
    }
    for (const Card& card : list_cards()) {
      if (card.provider == provider && (card.loopback || !card.software)) card_ = card;
    }
    if (!card_.info) throw std::runtime_error("libfabric has no provider " + provider);
    const auto note = [this](const Error&, bool) { ++fallbacks; };
    auto answering = std::async(std::launch::async, [&] {
      const auto request = std::get<msg::OpenStream>(from.receive(kStreamMessageBytes, wait));
      sender = open_rdma_sender(from, {card_, sender_batch, kSlots, sent, note},
                                request.bid.value_or(msg::Bid{}), wait);
    });
    receiver = open_rdma_receiver(to, {card_, receiver_batch, kSlots, received, note},
                                  {.trial = kLongestTrial, .deadline = deadline},
                                  {.batch_bytes = receiver_batch}, wait);
    answering.get();
  }

  // Its bytes and its length both depend on `n`.
  void send(ChunkId n, std::uint32_t most) {
    const std::span<char> buffer = sender->lend(wait).first(length_of(n, most));
    std::ranges::fill(buffer, static_cast<char>(n));
    sender->send({headers_of(n, most), buffer}, wait);
  }

  void expect(ChunkId n, std::uint32_t most) {
    const Batch batch = std::get<Batch>(receiver->receive(wait));
    EXPECT_EQ(batch.headers, headers_of(n, most));
    EXPECT_EQ(std::string_view(batch.payload.data(), batch.payload.size()),
              std::string(length_of(n, most), static_cast<char>(n)));
  }

 private:
  static std::uint32_t length_of(ChunkId n, std::uint32_t most) { return n % 9 * (most / 8); }
  static std::vector<ChunkHeader> headers_of(ChunkId n, std::uint32_t most) {
    return {{.chunk = n, .length = length_of(n, most)}, {.encoding = Encoding::zeros}};
  }

  std::pair<Fd, Fd> sockets_ = make_socket_pair();
  IoWatchdog watchdog_;
  Card card_;

 public:
  const WaitLimits wait{Seconds(60), watchdog_, [] {}};
  const Channel from{std::move(sockets_.first)};
  const Channel to{std::move(sockets_.second)};
  TransportStats sent;
  TransportStats received;
  std::atomic<int> fallbacks = 0;
  std::unique_ptr<BatchSender> sender;
  std::unique_ptr<BatchReceiver> receiver;
};

// What every transport must do.
using Conformance = testing::TestWithParam<std::string>;

TEST_P(Conformance, BatchesArriveWholeAndInOrder) {
  constexpr std::uint32_t kBatch = 256 << 10;
  constexpr ChunkId kCount = 27;
  Stream stream(GetParam(), kBatch, kBatch);
  {
    const std::jthread sending([&] {
      for (ChunkId n = 0; n < kCount; ++n) stream.send(n, kBatch);
      stream.sender->flush(stream.wait);
    });
    for (ChunkId n = 0; n < kCount; ++n) stream.expect(n, kBatch);
  }
  EXPECT_EQ(to_string(stream.received.carried()), GetParam().empty() ? "tcp" : "rdma");
  EXPECT_EQ(stream.sent.carried(), stream.received.carried());
}

TEST_P(Conformance, APayloadMayLieElsewhereAndAMessageMayFollowAFlush) {
  Stream stream(GetParam(), 4096, 4096);
  const std::jthread sending([&] {
    stream.sender->send({{{.length = 3}}, std::string_view("abc")}, stream.wait);
    stream.from.write(*keep_alive_frame(), stream.wait);
    stream.sender->flush(stream.wait);
    stream.from.send(msg::Warning{"hello"}, stream.wait);
  });
  EXPECT_THAT(std::get<Batch>(stream.receiver->receive(stream.wait)).payload,
              ElementsAre('a', 'b', 'c'));
  EXPECT_EQ(std::get<msg::Warning>(std::get<Message>(stream.receiver->receive(stream.wait))).text,
            "hello");
}

TEST_P(Conformance, InterruptingEndsABlockedCallOnEitherHalf) {
  Stream idle(GetParam(), 4096, 4096);
  auto receiving = std::async(std::launch::async,
                              [&] { return error_of([&] { idle.receiver->receive(idle.wait); }); });
  idle.to.interrupt();
  EXPECT_EQ(receiving.get().code, ErrorCode::network);

  Stream unread(GetParam(), 4096, 4096);
  auto sending = std::async(std::launch::async, [&] {
    return error_of([&] {
      while (true) unread.send(8, 4096);
    });
  });
  unread.from.interrupt();
  EXPECT_EQ(sending.get().code, ErrorCode::network);
}

TEST_P(Conformance, ASenderGivesUpOnAReceiverThatTakesNothing) {
  Stream stream(GetParam(), 4096, 4096);
  const WaitLimits brief{Seconds(0.1), stream.wait.watchdog, [] {}};
  const Error error = error_of([&] {
    while (true) stream.sender->send({{{.length = 4096}}, stream.sender->lend(brief)}, brief);
  });
  EXPECT_THAT(error.cause, HasSubstr("nothing was heard"));
}

TEST_P(Conformance, AnOversizedBatchIsRefused) {
  Stream stream(GetParam(), 8192, 4096);
  stream.send(8, 8192);
  EXPECT_EQ(error_of([&] { stream.receiver->receive(stream.wait); }).code, ErrorCode::protocol);
}

TEST_P(Conformance, ASendersDeathIsNoFallback) {
  Stream stream(GetParam(), 4096, 4096);
  stream.send(8, 4096);
  stream.sender.reset();
  stream.from.interrupt();
  const Error error = error_of([&] {
    while (true) stream.receiver->receive(stream.wait);
  });
  EXPECT_EQ(error.code, ErrorCode::network);
  EXPECT_EQ(stream.fallbacks, 0);
}

// The guest of tests/verbs sets the variable.
INSTANTIATE_TEST_SUITE_P(Transports, Conformance,
                         testing::ValuesIn(environment_variable("WEIGHTCAST_TEST_VERBS")
                                               ? std::vector<std::string>{"verbs"}
                                               : std::vector<std::string>{"", "tcp",
                                                                          "tcp;ofi_rxm"}));

// On the tcp provider, nothing can be read from a sender that makes no call.
TEST(Rdma, BatchesThatCannotBeReadInTimeComeOverTcp) {
  Stream stream("tcp", 4096, 4096, Seconds(0.05));
  for (ChunkId n = 1; n <= Stream::kSlots; ++n) stream.send(n, 4096);
  {
    const std::jthread sending([&] {
      char first = 0;
      while (::recv(stream.from.fd(), &first, 1, MSG_PEEK) < 0) continue;
      for (ChunkId n = Stream::kSlots + 1; n < 9; ++n) stream.send(n, 4096);
    });
    for (ChunkId n = 1; n < 9; ++n) stream.expect(n, 4096);
  }
  EXPECT_EQ(stream.fallbacks, 2);
  EXPECT_EQ(stream.sent.carried(), (Carried{.tcp = std::uint64_t{36} * 512}));
  EXPECT_EQ(stream.received.carried(), stream.sent.carried());
}

TEST(Rdma, AFallbackMayFindTheSenderIdle) {
  Stream stream("tcp", 4096, 4096);
  EXPECT_FALSE(stream.sender->claim(msg::Read{}, stream.wait));
  EXPECT_TRUE(stream.sender->claim(msg::Fallback{}, stream.wait));
  stream.send(8, 4096);
  EXPECT_EQ(stream.sent.carried(), (Carried{.tcp = 4096}));
}

TEST(Rdma, EachPortThatCannotBeUsedSaysWhyAndWhatToDo) {
  const Scratch root;
  int number = 0;
  for (const auto& [state, physical] : {std::pair{"4: ACTIVE", "5: LinkUp"},
                                        {"1: DOWN", "2: Polling"},
                                        {"2: INIT", "5: LinkUp"},
                                        {"4: ACTIVE", "5: LinkUp"}}) {
    const std::string n = std::to_string(number++);
    root.write("sys/class/infiniband/mlx5_" + n + "/ports/1/state", state);
    root.write("sys/class/infiniband/mlx5_" + n + "/ports/1/phys_state", physical);
    root.write("sys/class/infiniband_verbs/uverbs" + n + "/ibdev", "mlx5_" + n + "\n");
  }
  root.write("dev/infiniband/uverbs0", "");
  std::vector<std::string> said;
  for (const RdmaPort& port : list_rdma_ports(root / ""))
    said.push_back(port.problem ? port.problem->message() : "");
  EXPECT_THAT(
      said,
      ElementsAre(
          "",
          HasSubstr("port 1 of mlx5_1 is down (its physical state is Polling); check its cable"),
          HasSubstr("subnet manager"), HasSubstr("cannot open mlx5_3")));
}

TEST(Rdma, ASenderAnswersWithTheCardOnTheBiddersNetwork) {
  const CardChoice choice{{{"verbs", "a", "one"}, {"verbs", "b", "two"}, {"verbs", "c", "two"}}};
  const auto answer = [&](const msg::Bid& bid) {
    const Card* card = choice.answering(bid, false);
    return card == nullptr ? "none" : card->name;
  };
  EXPECT_EQ(answer({.provider = "verbs", .card = "c", .network = "two"}), "c");
  EXPECT_EQ(answer({.provider = "verbs", .card = "c", .network = "one"}), "a");
  EXPECT_EQ(answer({.provider = "verbs", .card = "x", .network = "other", .stream = 4}), "b");
  EXPECT_EQ(answer({.provider = "efa"}), "none");
}

template <class Address>
std::string bytes_of_address(const Address& address) {
  const auto bytes = std::bit_cast<std::array<char, sizeof address>>(address);
  return {bytes.begin(), bytes.end()};
}

// Without an `ip`, it is an InfiniBand address.
std::string socket_address_of(const std::string& ip) {
  sockaddr_in four{.sin_family = AF_INET};
  sockaddr_in6 six{.sin6_family = AF_INET6};
  if (::inet_pton(AF_INET, ip.c_str(), &four.sin_addr) == 1) return bytes_of_address(four);
  if (::inet_pton(AF_INET6, ip.c_str(), &six.sin6_addr) == 1) return bytes_of_address(six);
  return bytes_of_address(sockaddr_storage{.ss_family = AF_IB});
}

// The cards of a machine whose libfabric lists these, and whose subnets have 24 bits.
struct Listed {
  std::string card;
  std::string ip;
  std::string link = "Ethernet";
  std::string provider = "verbs";
  std::string fabric = "IB-0xfe80000000000000";
};

std::vector<Card> cards_listed(std::vector<Listed> listed) {
  struct Parts {
    std::string address;
    fi_ep_attr endpoint{};
    fi_domain_attr domain{};
    fi_fabric_attr fabric{};
    fi_link_attr link{};
    fid_nic nic{};
    fi_info info{};
  };
  // libfabric asks a card's description to copy itself, and the copies do not need it.
  fi_ops copying{.size = sizeof(fi_ops), .control = [](fid*, int, void* copy) {
                   *static_cast<fid_nic**>(copy) = nullptr;
                   return 0;
                 }};
  std::deque<Parts> all;
  std::vector<InterfaceAddress> interfaces;
  for (Listed& item : listed) {
    fi_info* const before = all.empty() ? nullptr : &all.back().info;
    Parts& parts = all.emplace_back(Parts{socket_address_of(item.ip)});
    const bool efa = item.provider == "efa";
    parts.endpoint.type = efa ? FI_EP_RDM : FI_EP_MSG;
    parts.domain.name = item.card.data();
    parts.fabric = {.name = item.fabric.data(), .prov_name = item.provider.data()};
    parts.link.network_type = item.link.data();
    parts.nic = {.fid = {.ops = &copying}, .link_attr = &parts.link};
    parts.info = {.addr_format = item.ip.empty() ? FI_SOCKADDR_IB : FI_SOCKADDR,
                  .src_addrlen = parts.address.size(),
                  .src_addr = parts.address.data(),
                  .ep_attr = &parts.endpoint,
                  .domain_attr = &parts.domain,
                  .fabric_attr = &parts.fabric,
                  .nic = &parts.nic};
    if (efa) parts.info.addr_format = FI_ADDR_EFA;
    if (before != nullptr) before->next = &parts.info;
    if (!item.ip.empty()) interfaces.push_back({item.ip, 24});
  }
  return cards_among(&all.front().info, interfaces);
}

std::string answer_to(const CardChoice& choice, const std::string& card, const std::string& ip,
                      std::uint32_t stream = 0) {
  const msg::Bid bid{"verbs", true, card, Listed{}.fabric, socket_address_of(ip), stream};
  const Card* answer = choice.answering(bid, false);
  return answer == nullptr ? choice.why_none_answers(bid).cause : answer->name;
}

TEST(Rdma, RailsArePairedBySubnetWhateverTheirNamesAndOrder) {
  const CardChoice choice{cards_listed({{"mlx5_0", "10.0.2.7"},
                                        {"mlx5_1", "10.0.1.7"},
                                        {"mlx5_2", "10.0.3.7"},
                                        {"mlx5_3", "10.0.3.8"}})};
  EXPECT_EQ(answer_to(choice, "mlx5_0", "10.0.1.9", 0), "mlx5_1");
  EXPECT_EQ(answer_to(choice, "mlx5_1", "10.0.2.9", 1), "mlx5_0");
  // Within one subnet, and where rails are routed, the name decides and then the turn.
  EXPECT_EQ(answer_to(choice, "mlx5_3", "10.0.3.9", 0), "mlx5_3");
  EXPECT_EQ(answer_to(choice, "other", "10.0.3.9", 2), "mlx5_2");
  EXPECT_EQ(answer_to(choice, "other", "10.0.3.9", 3), "mlx5_3");
  EXPECT_EQ(answer_to(choice, "mlx5_1", "10.9.9.9", 0), "mlx5_1");
}

TEST(Rdma, AReaderBidsWithTheAddressOfItsCard) {
  const std::vector<Card> cards = list_cards();
  const auto loopback = std::ranges::find_if(
      cards, [](const Card& card) { return card.provider == "tcp" && card.loopback; });
  ASSERT_NE(loopback, cards.end());
  const DmaMemory memory(1);
  const FabricLink reader(*loopback, memory.bytes(), FabricLink::End::reader);
  const CardChoice choice{cards_listed({{"a", "127.0.1.1"}, {"b", "127.0.0.9"}})};
  EXPECT_EQ(choice.answering({"verbs", true, "a", "", reader.address()}, true)->name, "b");
  // One that is cut short is no IP address, and none at all leaves the choice to the name.
  EXPECT_EQ(choice.answering({"verbs", true, "a", "", reader.address().substr(0, 5)}, true),
            nullptr);
  EXPECT_EQ(choice.answering({"verbs", true, "a"}, true)->name, "a");
}

TEST(Rdma, AddressesOfDifferentKindsAreNotPaired) {
  const CardChoice choice{cards_listed({{"a", "10.0.0.1"}, {"b", "fd00::1"}})};
  EXPECT_EQ(answer_to(choice, "a", "fe00::2"), "b");
  EXPECT_EQ(answer_to(choice, "x", ""),
            "its a has an IPv4 address, and its peer's x has no IP address");
}

TEST(Rdma, EachCardIsTakenUnderItsBestAddress) {
  std::vector<std::string> taken;
  for (const Card& card : cards_listed({{"both", "fd00::1"},
                                        {"both", "10.0.0.1"},
                                        {"six", "", "InfiniBand"},
                                        {"six", "fd00::2", "InfiniBand"},
                                        {"roce", "fe80::3"},
                                        {"roce", ""},
                                        {"bare", "", "InfiniBand"}})) {
    taken.push_back(card.name + " " + card.address.ip);
  }
  EXPECT_THAT(taken, ElementsAre("both 10.0.0.1", "six fd00::2", "bare "));
  EXPECT_THAT(cards_listed({{"efa_0-rdm", "", "", "efa", "efa-direct"},
                            {"efa_0-rdm", "", "", "efa", "efa"}}),
              ElementsAre(testing::Field(&Card::network, "efa")));
}

TEST(DedicatedThread, RunsEveryJobAndHandsBackWhatOneThrows) {
  std::vector<std::thread::id> ids;
  const auto note = [&] { ids.push_back(std::this_thread::get_id()); };
  DedicatedThread thread;
  std::jthread([&] { thread.call(note); }).join();
  EXPECT_EQ(error_of([&] { thread.call([] { fail_protocol("no"); }); }).cause, "no");
  thread.call(note);
  thread.end_with(note, Seconds(60));
  EXPECT_THAT(ids, ElementsAre(testing::Ne(std::this_thread::get_id()), ids.at(0), ids.at(0)));
}

TEST(DedicatedThread, ALastJobThatBlocksGoesOnByItself) {
  const auto released = std::make_shared<std::promise<void>>();
  const auto ended = std::make_shared<std::promise<bool>>();
  std::future<bool> has_ended = ended->get_future();
  DedicatedThread().end_with(
      [released, ended, release = released->get_future().share()] {
        release.wait();
        ended->set_value(true);
      },
      Seconds(0));
  released->set_value();
  EXPECT_TRUE(has_ended.get());
}

TEST(DedicatedThread, OneThatCannotStartIsAnErrorThatNamesTheLimit) {
  pthread_attr_t usual;
  pthread_attr_t impossible;
  ::pthread_getattr_default_np(&usual);
  ::pthread_attr_init(&impossible);
  ::pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
  ::pthread_setattr_default_np(&impossible);
  const Error error = error_of([] { const DedicatedThread thread; });
  ::pthread_setattr_default_np(&usual);
  ::pthread_attr_destroy(&impossible);
  ::pthread_attr_destroy(&usual);
  EXPECT_EQ(error.code, ErrorCode::internal);
  EXPECT_THAT(error.remedy, HasSubstr("ulimit -u"));
}

TEST(Rounds, OwnersTakeTurnsAndEachRoundHasItsTrueLength) {
  const Layout layout(manifest_of({file("a", 3 * 4096 + 1, 0), file("b", 10, 1), file("c", 10, 1),
                                   file("d", 1, 2)}),
                      {4096, 4096});
  const auto rounds = pack_rounds(layout, {0, 2, 3, 4, 5, 6}, {0, 1}, 8192);
  ASSERT_EQ(rounds.size(), 3);
  EXPECT_THAT(rounds[0].chunks, ElementsAre(0, 2));
  EXPECT_THAT(rounds[1].chunks, ElementsAre(4, 5));
  EXPECT_EQ(rounds[1].owner, 1);
  EXPECT_EQ(rounds[2].payload_bytes, 1);
}

TEST(Rounds, AnotherRoundsLabelIsRefused) {
  const PackedRound ours{.chunks = {7}, .payload_bytes = 5};
  std::vector<char> memory(ours.bytes());
  const ChunkHeader header{7, Encoding::sparse, 3, {1, 2}};
  ours.write_label(memory, 0, header);
  EXPECT_EQ(ours.read_label(memory, 0), header);
  EXPECT_FALSE((PackedRound{.chunks = {8}, .payload_bytes = 5}.read_label(memory, 0)));
}

TEST(Streams, DoubleWhileTheCpuIsTheLimitAndCoresAreLeft) {
  EXPECT_EQ(streams_at_first(0, {}), 1);
  EXPECT_EQ(streams_at_first(8, {.buffers = 3}), 3);
  EXPECT_EQ(streams_when_busy(1, 2, {}), 1);
  EXPECT_EQ(streams_when_busy(4, 96, {}), 8);
  EXPECT_EQ(streams_when_busy(8, 4, {}), 8);
  EXPECT_EQ(streams_when_busy(2, 96, {.streams = 2}), 2);
}

TEST(Runs, UnitingMergesThoseThatTouch) {
  EXPECT_EQ(unite({{0, 10}, {12, 1}}, {{2, 3}, {10, 1}, {20, 1}}),
            (Runs{{0, 11}, {12, 1}, {20, 1}}));
}

}  // namespace
}  // namespace weightcast
