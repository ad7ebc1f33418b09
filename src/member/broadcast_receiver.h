#pragma once

#include <deque>
#include <list>
#include <map>

#include "control/context.h"
#include "wire/connection.h"

namespace weightcast {

// Gets null if the call has failed. `refused` if the member's host says that it is not there.
using OnDialed = std::function<void(std::unique_ptr<Connection>, bool refused)>;
// Calls another member. Destroying the result abandons the call.
using DialPeer = std::function<std::shared_ptr<void>(Rank, const Contact&, OnDialed)>;

// A member's side of coordinator/broadcaster.h. All that the coordinator sends passes through this,
// and comes out in the order in which it was sent, whichever way it has travelled.
class BroadcastReceiver : Pinned {
 public:
  struct Handlers {
    Send send;
    DialPeer dial;
    std::function<void(const Envelope&)> on_message;  // if it throws Failure, on_error follows
    OnError on_error;
  };

  BroadcastReceiver(const Context& context, Handlers handlers)
      : context_(context), handlers_(std::move(handlers)) {}

  void on_message(Envelope envelope);
  // From a member that has been given this one as its parent.
  void accept(std::unique_ptr<Connection> connection);
  // The coordinator will say no more. Passes on what can be, and forgets the rest.
  void flush();

 private:
  struct Item {
    explicit Item(Scheduler& loop) : silence(loop) {}
    ~Item() { leave_parent(); }
    void leave_parent();

    msg::BroadcastOffer offer;
    std::vector<Frame> pieces;  // as they travel, ready to pass on
    std::vector<Envelope> messages;
    bool released = false;  // by the coordinator
    std::shared_ptr<void> call;
    std::unique_ptr<Connection> parent;
    Timer silence;
  };
  struct Child {
    ~Child() { connection->drop(); }
    std::unique_ptr<Connection> connection;
    std::optional<msg::BroadcastWant> next;
  };

  void on_offer(const msg::BroadcastOffer& offer);
  void ask_parent(Item& item, std::unique_ptr<Connection> connection);
  void expect_piece(Item& item);
  void ask_coordinator(Item& item) const;
  void on_piece(const msg::BroadcastPiece& piece);
  void feed(Child& child);
  void drain();

  const Context& context_;
  Handlers handlers_;
  std::map<std::uint64_t, Item> items_;
  std::deque<Envelope> queue_;  // in which an offer stands for its item
  std::list<Child> children_;
};

}  // namespace weightcast
