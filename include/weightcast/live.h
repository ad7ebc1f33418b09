// Live weights: from a trainer's memory to every worker's, each step.
//
//   weightcast::Publisher publisher({});                     // the trainer
//   publisher.publish(tensors);
//
//   weightcast::Subscriber subscriber("trainer:29800", {});  // each worker, at any time
//   while (const auto update = subscriber.next()) { ... }
//
// Each has threads of its own. One thread at a time may call it, and a forked child must not use
// it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weightcast/options.h"
#include "weightcast/tensors.h"

namespace weightcast {

struct LiveOptions {
  // Those for the network, access, time limits, locality and callbacks apply. A subscriber that has
  // had no publisher for `join_timeout` gives up a call of next().
  GroupOptions group;
  // The transport, `compress`, `limit_rate`, `streams`, `buffers` and `cancellation` apply. So does
  // `include` for a subscriber, whose globs choose tensors by name.
  TransferOptions transfer;
  std::string listen =
      "29800";  // of a publisher: PORT, or IP[:PORT]. Port 0 takes any that is free
};

struct SubscriberStatus {
  std::string host;
  std::uint32_t pid = 0;
  std::optional<std::int64_t> version;  // the newest that has arrived at its node
  std::optional<std::int64_t> in_use;   // the last that next() has given it
  std::uint64_t lag = 0;                // how many were published after `version`
  bool silent = false;
  std::optional<Error> error;
  // Of its node, so the same for the subscribers that share one.
  std::uint64_t wire_bytes_received = 0;
  std::uint64_t wire_bytes_sent = 0;
};

struct PublisherStatus {
  std::optional<std::int64_t> version;
  std::uint64_t bytes = 0;  // of that version
  std::uint64_t wire_bytes_sent = 0;
  std::vector<SubscriberStatus> subscribers;
};

class Publisher {
 public:
  // Throws Failure if the token or the port cannot be used.
  explicit Publisher(const LiveOptions& options);
  Publisher(Publisher&& other) noexcept;
  Publisher& operator=(Publisher&& other) noexcept;
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  // Unless it has been closed, subscribers take this for a crash.
  ~Publisher();

  [[nodiscard]] std::uint16_t port() const;

  // Each returns the version's number once the caller may change its tensors or files again, and
  // waits for no subscriber. Numbers have to rise, and by default count up from 1. If anything is
  // thrown, nothing is published.
  std::int64_t publish(const std::vector<Tensor>& tensors, std::optional<std::int64_t> version = {},
                       const Metadata& metadata = {});
  std::int64_t publish(const TensorSource& source, std::optional<std::int64_t> version = {},
                       const Metadata& metadata = {});
  // Subscribers get the files, and the tensors of those that are safetensors.
  std::int64_t publish_files(const std::string& folder, std::optional<std::int64_t> version = {},
                             const Metadata& metadata = {});

  // Until so many subscribers hold the newest version; by default, all that are connected. Throws
  // Failure (timeout), which names those that are behind.
  void wait(std::optional<int> subscribers = {}, std::optional<Seconds> timeout = {});
  [[nodiscard]] PublisherStatus status() const;

  // Gives the subscribers that are still fetching so long to get the newest version, and then tells
  // all that this is an orderly end. Only the destructor may follow.
  void close(Seconds linger = Seconds(30));

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

enum class PublisherState : std::uint8_t {
  awaited,  // there has been none yet
  connected,
  closed,  // it has ended in good order
  lost,    // it has crashed, or cannot be reached
};

std::string_view to_string(PublisherState state);

// Fetches each new version in the background. Those of one user and one node that name the same
// publisher and the same tensors share one stream, and one copy of each version that is in use.
class Subscriber {
 public:
  // `address` is the publisher's HOST[:PORT]. It need not be running yet. Throws Failure.
  Subscriber(const std::string& address, const LiveOptions& options);
  Subscriber(Subscriber&& other) noexcept;
  Subscriber& operator=(Subscriber&& other) noexcept;
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  // If it runs its node's stream, it first hands the newest version to the others.
  ~Subscriber();

  // The newest complete version that this subscriber has not been given. Its bytes stay as they are
  // until another is returned. Empty, once, if the publisher has ended in good order; a further
  // call waits for the next publisher. Throws Failure, with the code `timeout` if none came in
  // time.
  std::optional<Update> next(std::optional<Seconds> timeout = {});
  [[nodiscard]] PublisherState publisher_state() const;  // any thread may ask
  // Whether the last update is from an earlier publisher than the last that has connected.
  [[nodiscard]] bool has_new_publisher() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Writes the files that were published, or else the tensors as model.safetensors. `delete_extra`,
// `link`, `keep`, `sync` and `cancellation` of the options apply, as in a transfer. Throws Failure.
void save(const Update& update, const std::string& folder, const LiveOptions& options = {});

}  // namespace weightcast
