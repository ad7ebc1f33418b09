#pragma once

#include "engine/pubsub/node_stream.h"

namespace weightcast {

// Keeps one Subscriber attached to its node's stream, and runs that stream if no other does. It
// lives on the loop.
class StreamClient : Pinned {
 public:
  struct View {
    std::uint64_t count = 0;  // of its changes
    msg::StreamNews news;     // empty between two streams
    PublisherState state = PublisherState::awaited;
    Clock::time_point since;
    std::uint64_t run = 0;                             // of the last publisher
    std::shared_ptr<const LeasedVersion> handed_over;  // by a stream that has ended
  };

  // `setup` must outlive this. `address` is the publisher's, for messages.
  StreamClient(EventLoop& loop, Inbox& inbox, const LiveSetup& setup, HostPort publisher,
               std::string address, std::function<void(const View&)> on_change)
      : loop_(loop),
        inbox_(inbox),
        setup_(setup),
        publisher_(std::move(publisher)),
        address_(std::move(address)),
        on_change_(std::move(on_change)) {}

  // If it throws Failure, it tries again later.
  void attach();
  // Calls `then` once this may be destroyed.
  void detach(const Task& then);
  // To the user.
  void on_given(const std::shared_ptr<const LeasedVersion>& version);

 private:
  void report_status() const;
  void take_in_background(const std::string& lease_socket);
  void on_stream_lost();
  void on_news(const msg::StreamNews& news);
  void share_view();
  void log(LogLevel level, const std::string& text) const;

  EventLoop& loop_;
  Inbox& inbox_;
  const LiveSetup& setup_;
  HostPort publisher_;
  std::string address_;
  std::function<void(const View&)> on_change_;
  View view_;
  int generation_ = 0;  // counts the names whose streams have not answered
  int failed_tries_ = 0;
  std::unique_ptr<NodeStream> stream_;  // if it runs here
  std::unique_ptr<Connection> connection_;
  std::shared_ptr<const LeasedVersion> version_;  // the newest that it has
  std::optional<std::int64_t> in_use_;
  Timer retry_{loop_};
  Scope scope_{loop_};
};

}  // namespace weightcast
