#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "core/ring.h"
#include "core/status.h"
#include "net/dialer.h"
#include "net/socket_connection.h"

namespace weightcast {

// The health ring's connections. They carry keep-alives, claims and status queries, and do not
// pass through the coordinator, so they work while it is frozen. The rule in base/scheduler.h
// holds.
class RingLinks : Pinned {
 public:
  struct Setup {
    Credentials credentials;
    Rank self = 0;
    std::uint64_t group = 0;
    Seconds peer_timeout{};
    std::function<MemberStatus()> describe;
    std::function<void(const Ring::News&)> on_news;
  };

  // `roster` must outlive this, and may change as members come back.
  RingLinks(EventLoop& loop, const Roster& roster, Setup setup);
  ~RingLinks();

  void accept(Rank from, Socket socket);
  void declare(Rank rank, Health health);

  // Asks every member. Calls `done` when all that live have answered, or at `limit` at the latest.
  void survey(Seconds limit, std::function<void(const GroupStatus&)> done);

 private:
  struct Link;
  struct Survey;
  // The way back for the answers to a query that has passed through here.
  struct Trail {
    std::uint64_t link = 0;
    Clock::time_point since = Clock::now();
    std::vector<MemberStatus> unsent;
  };

  void beat();
  void dial(Rank rank);
  void on_message(std::uint64_t id, const Message& message);
  void on_beat(Link& link, const msg::Beat& beat);
  void spread_news();
  void on_query(std::uint64_t link, const msg::Query& query);
  void on_answers(std::uint64_t query, const std::vector<MemberStatus>& answers);
  void ask_everyone(Survey& survey);
  void end_surveys_that_are_due();
  void send_to_all(const Message& message, std::uint64_t except = 0);
  [[nodiscard]] MemberStatus own_status() const;

  EventLoop& loop_;
  const Roster& roster_;
  Setup setup_;
  Ring ring_;
  std::uint64_t spread_hash_ = 0;
  std::map<std::uint64_t, Link> links_;  // by a number of our own, from 1
  std::uint64_t links_made_ = 0;
  std::map<Rank, std::unique_ptr<Dialer>> dialers_;
  std::map<std::uint64_t, Trail> trails_;  // by query
  std::list<Survey> surveys_;
  Timer beats_;
  Scope scope_;
};

}  // namespace weightcast
