// The public API, with real members.
#include <future>
#include <thread>

#include "net/listener.h"
#include "net/socket_connection.h"
#include "support.h"
#include "weightcast/weightcast.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

namespace fs = std::filesystem;

Group local_group(int size) { return Group::form({.local = size, .program = WEIGHTCAST_PROGRAM}); }

TEST(Group, RunsTransfersOneAfterAnotherAndOutlivesAFailure) {
  const Scratch scratch;
  scratch.write("one/a", "first");
  scratch.write("two/b", "second");
  Group group = local_group(3);
  EXPECT_EQ(std::pair(group.rank(), group.size()), std::pair(0, 3));

  EXPECT_TRUE(group.broadcast(scratch / "one", scratch / "out").ok());
  EXPECT_EQ(group.broadcast(scratch / "none", scratch / "out").error.value_or(Error{}).code,
            ErrorCode::source);
  EXPECT_THROW(group.broadcast(scratch / "one", scratch / "out", {.root = 3}), Failure);
  const Report report = group.broadcast(scratch / "two", scratch / "out", {.root = 2});

  ASSERT_TRUE(report.ok());
  EXPECT_EQ(report.nodes.at(0).bytes_received, 6U);
  EXPECT_EQ(report.nodes.at(2).bytes_received, 0U);
  EXPECT_EQ(scratch.read("out/1/a") + scratch.read("out/1/b"), "firstsecond");
}

TEST(Group, CancelsFromItsProgressAndResumes) {
  const Scratch scratch;
  const std::string content(8 << 20, 'w');
  scratch.write("model/weights", content);
  Group group = local_group(3);

  TransferOptions slowly{.limit_rate = 200'000};
  slowly.on_progress = [&, caller = std::this_thread::get_id()](const Progress& progress) {
    EXPECT_TRUE(std::this_thread::get_id() == caller);
    EXPECT_EQ(progress.bytes, content.size());
    if (progress.bytes_done > 0) slowly.cancellation.cancel();
  };
  const Report cancelled = group.broadcast(scratch / "model", scratch / "out", slowly);
  EXPECT_EQ(cancelled.error.value_or(Error{}).code, ErrorCode::cancelled);
  EXPECT_FALSE(fs::exists(scratch / "out/2"));

  const Report resumed = group.broadcast(scratch / "model", scratch / "out", {.chunk_size = 4096});
  ASSERT_TRUE(resumed.ok());
  EXPECT_GT(resumed.nodes.at(2).bytes_reused, 0U);
  EXPECT_TRUE(scratch.read("out/2/weights") == content);
}

TEST(Group, RankZeroIsOutOnceItHasLeftATransfer) {
  const Scratch scratch;
  scratch.write("model/weights", std::string(8 << 20, 'w'));
  Group group = local_group(2);
  TransferOptions slowly{.limit_rate = 100'000};
  slowly.on_progress = [&](const Progress&) { slowly.cancellation.leave(); };
  EXPECT_FALSE(group.broadcast(scratch / "model", scratch / "out", slowly).ok());
  EXPECT_FALSE(group.is_intact());
}

TEST(Group, AMemberThatKeepsNoCopyStillAddsItsFiles) {
  const Scratch scratch;
  scratch.write("0/a", "first");
  scratch.write("1/b", "second");
  std::promise<std::string> invitation;
  const std::jthread other([&] {
    Group::form({.rank = 1,
                 .world_size = 2,
                 .receive_invitation = [&] { return invitation.get_future().get(); }})
        .all_gather(scratch / "1");
  });
  Group group =
      Group::form({.rank = 0,
                   .world_size = 2,
                   .send_invitation = [&](const std::string& text) { invitation.set_value(text); },
                   .keeps_copy = false});
  EXPECT_TRUE(group.all_gather(scratch / "0").ok());
  EXPECT_EQ(scratch.read("1/a"), "first");
  EXPECT_FALSE(fs::exists(scratch / "0/b"));
}

TEST(Group, ACallbacksExceptionStopsTheTransferAndReachesTheCaller) {
  const Scratch scratch;
  scratch.write("model/weights", std::string(8 << 20, 'w'));
  Group group = local_group(2);
  const TransferOptions options{.limit_rate = 100'000, .on_progress = [](const Progress&) {
                                  throw std::range_error("mine");
                                }};
  EXPECT_THROW(group.broadcast(scratch / "model", scratch / "out", options), std::range_error);
  EXPECT_TRUE(group.broadcast(scratch / "model", scratch / "out").ok());
}

// A rank 0 that has the token, follows the protocol, and then sends a manifest of our choosing.
class RogueCoordinator {
 public:
  explicit RogueCoordinator(std::vector<Entry> entries)
      : entries_(std::move(entries)),
        loop_([](const Error& error) { ADD_FAILURE() << error.message(); }) {
    std::promise<std::uint16_t> port;
    loop_.post([&] {
      listener_ = std::make_unique<Listener>(
          loop_, Acceptor::listen(loop_, {"127.0.0.1"}), Credentials{"secret"},
          Listener::Handlers{
              [](const Introduction&) { return true; },
              [this](const Introduction&, Socket socket) { talk(std::move(socket)); },
              [](const Error&) {}});
      port.set_value(listener_->port());
    });
    address = "127.0.0.1:" + std::to_string(port.get_future().get());
  }
  RogueCoordinator(const RogueCoordinator&) = delete;
  RogueCoordinator& operator=(const RogueCoordinator&) = delete;
  ~RogueCoordinator() {  // NOLINT(bugprone-exception-escape)
    loop_.post([this] {
      member_.reset();
      listener_.reset();
    });
  }

  std::string address;

 private:
  void talk(Socket socket) {
    member_ = make_connection(loop_, std::move(socket), Seconds(60));
    member_->start(
        {[this](const Envelope& envelope) { answer(envelope.message); }, [](const Error&) {}});
  }

  void answer(const Message& message) {
    if (const auto* join = std::get_if<msg::Join>(&message)) {
      member_->send(0, msg::Welcome{.roster = {join->peer, join->peer}});
    } else if (std::holds_alternative<msg::Begin>(message)) {
      member_->send(1, msg::Mark{});
    } else if (std::holds_alternative<msg::Marked>(message)) {
      member_->send(1, msg::Entries{pack_entries(entries_).at(0)});
      member_->send(1, msg::Start{.writes = true, .granularity = {4096, 4096}});
      member_->send(1, msg::Sealed{});
    } else if (const auto* failed = std::get_if<msg::Failed>(&message)) {
      member_->send(1, msg::Outcome{{.error = failed->error}});
    } else if (std::holds_alternative<msg::Published>(message)) {
      member_->send(1, msg::Outcome{});
    }
  }

  std::vector<Entry> entries_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Connection> member_;
  EventLoop loop_;
};

TEST(Group, APeerCannotWriteOutsideTheDestination) {
  const Scratch scratch;
  fs::create_directories(scratch / "dst");
  fs::create_directories(scratch / "outside");
  fs::create_directory_symlink("../outside", scratch / "dst/door");
  const auto receive = [&](std::vector<Entry> entries) {
    const RogueCoordinator rogue(std::move(entries));
    return run_transfer(
               {.rank = 1, .world_size = 2, .coordinator = rogue.address, .token = "secret"},
               {.source = "unused", .destination = scratch / "dst"})
        .error.value_or(Error{})
        .cause;
  };

  EXPECT_THAT(receive({file("../outside/x", 0)}), HasSubstr("'..'"));
  EXPECT_THAT(receive({file("../../outside/x", 0)}), HasSubstr("'..'"));
  EXPECT_THAT(receive({file(scratch / "outside/x", 0)}), HasSubstr("absolute"));
  EXPECT_THAT(receive({link_to("l", "../outside"), file("l/x", 0)}), HasSubstr("leads out"));
  EXPECT_THAT(receive({file("door/x", 0)}), HasSubstr("its parent"));
  EXPECT_THAT(receive({folder("door"), file("door/x", 0)}), HasSubstr("a file or a link here"));
  EXPECT_TRUE(fs::is_empty(scratch / "outside"));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "dst"), {}), 1);

  // The rogue is faithful enough to get an honest manifest published.
  EXPECT_EQ(receive({file("x", 0)}), "");
  EXPECT_TRUE(fs::exists(scratch / "dst/x"));
}

}  // namespace
}  // namespace weightcast
