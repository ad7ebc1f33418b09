#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/status.h"
#include "net/socket.h"

namespace weightcast {

// The start of the name of every local socket at which a member of this user's answers. The rest is
// "GROUP-MEMBER". The names are abstract, so a kill leaves nothing behind.
std::string status_socket_prefix();

// Speaks the line protocol of NCCL's RAS subsystem, so that its client works. It only reports, and
// a client gets a bounded amount of memory and time. The rule in base/scheduler.h holds.
class StatusServer : Pinned {
 public:
  struct Request {
    Seconds limit{};
    bool json = false;
    bool verbose = false;
  };
  // Gives the report's text, at once or later.
  using Survey = std::function<void(const Request&, std::function<void(std::string)>)>;

  StatusServer(EventLoop& loop, Survey survey);
  ~StatusServer();

  // An address that cannot be had must never fail a transfer, so neither throws. False if it is
  // taken.
  bool listen_at(const Endpoint& endpoint);
  // Replaces the earlier name. Members of one group give the same `group`.
  void listen_locally(std::uint64_t group);
  void serve(Socket socket);

  // To the clients that asked for MONITOR.
  void announce(const Peer& peer, Rank rank, std::string_view event);

 private:
  struct Client;
  using ClientId = std::uint64_t;

  bool start(std::unique_ptr<Acceptor>& slot,
             const std::function<std::unique_ptr<Acceptor>()>& open);
  void read_more(ClientId id);
  void take_line(ClientId id);
  void obey(ClientId id, std::string_view line);
  void report(ClientId id, bool verbose);
  void say(ClientId id, std::string_view text);
  void write_more(ClientId id);

  EventLoop& loop_;
  Survey survey_;
  std::unique_ptr<Acceptor> on_port_;
  std::unique_ptr<Acceptor> local_;
  std::map<ClientId, std::unique_ptr<Client>> clients_;  // oldest first
  ClientId clients_seen_ = 0;
  Scope scope_;
};

}  // namespace weightcast
