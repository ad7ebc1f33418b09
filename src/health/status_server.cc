#include "health/status_server.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/strings.h"
#include "base/system.h"
#include "health/status_report.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestLine = 1024;
constexpr std::size_t kMostClients = 16;
constexpr std::size_t kMostUnsentEvents = 64 << 10;
constexpr Seconds kClientTimeout{60};
constexpr Seconds kDefaultLimit{10};

std::optional<Seconds> parse_limit(std::string_view text) {
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seconds);
  if (error != std::errc() || end != text.end() || !(seconds >= 0)) return std::nullopt;
  return seconds == 0 ? kDefaultLimit : std::max(Seconds(seconds), Seconds(0.01));
}

}  // namespace

std::string status_socket_prefix() { return fmt::format("weightcast-status-{}-", ::geteuid()); }

struct StatusServer::Client {
  Client(EventLoop& loop, Socket connected) : socket(std::move(connected)), deadline(loop) {}

  Socket socket;
  Timer deadline;
  std::string unread;
  std::string unsent;
  bool writing = false;
  // The next line is taken only once the last answer has gone out, so neither side piles up.
  enum class Next : std::uint8_t { line, close, events } next = Next::line;
  bool json = false;
  Seconds limit = kDefaultLimit;
};

StatusServer::StatusServer(EventLoop& loop, Survey survey)
    : loop_(loop), survey_(std::move(survey)), scope_(loop) {}

StatusServer::~StatusServer() = default;

bool StatusServer::start(std::unique_ptr<Acceptor>& slot,
                         const std::function<std::unique_ptr<Acceptor>()>& open) {
  try {
    slot = open();
  } catch (const Failure&) {
    slot.reset();
  }
  if (slot) slot->start([this](Socket socket) { serve(std::move(socket)); }, [](int) {});
  return slot != nullptr;
}

bool StatusServer::listen_at(const Endpoint& endpoint) {
  return start(on_port_, [&] { return Acceptor::listen(loop_, endpoint); });
}

void StatusServer::listen_locally(std::uint64_t group) {
  start(local_, [&] {
    return Acceptor::listen_locally(
        loop_, fmt::format("{}{:x}-{:x}", status_socket_prefix(), group, random_number()));
  });
}

void StatusServer::serve(Socket socket) {
  if (clients_.size() >= kMostClients) {
    // A monitor that has hung up is noticed only with the next event.
    const auto is = [](Client::Next next) {
      return [next](const auto& item) { return item.second->next == next; };
    };
    const bool many_monitors = std::cmp_greater(
        std::ranges::count_if(clients_, is(Client::Next::events)), kMostClients / 2);
    const auto idle = std::ranges::find_if(
        clients_, is(many_monitors ? Client::Next::events : Client::Next::line));
    clients_.erase(idle == clients_.end() ? clients_.begin() : idle);
  }
  const ClientId id = ++clients_seen_;
  clients_[id] = std::make_unique<Client>(loop_, std::move(socket));
  clients_[id]->deadline.after(kClientTimeout, [this, id] { clients_.erase(id); });
  read_more(id);
}

void StatusServer::read_more(ClientId id) {
  clients_.at(id)->socket.read(
      1, kLongestLine, [this, id](const Socket::Trouble& trouble, const std::string& bytes) {
        Client& client = *clients_.at(id);
        if (!trouble && client.next == Client::Next::close) {
          read_more(id);
        } else if (!trouble) {
          client.unread += bytes;
          take_line(id);
        } else if (client.next == Client::Next::line && !client.unread.empty()) {
          obey(id, std::exchange(client.unread, {}));  // the last line may lack its line feed
        } else {
          clients_.erase(id);
        }
      });
}

void StatusServer::take_line(ClientId id) {
  Client& client = *clients_.at(id);
  const std::size_t end = client.unread.find('\n');
  if (std::min(end, client.unread.size()) > kLongestLine) {
    client.next = Client::Next::close;
    say(id, fmt::format("ERROR: A line is longer than {} bytes\n", kLongestLine));
  } else if (end == std::string::npos) {
    read_more(id);
  } else {
    const std::string line = client.unread.substr(0, end);
    client.unread.erase(0, end + 1);
    obey(id, line);
  }
}

void StatusServer::obey(ClientId id, std::string_view line) {
  Client& client = *clients_.at(id);
  const std::string command = lower_case(trim(line));
  const auto limit =
      command.starts_with("timeout ") ? parse_limit(trim(command.substr(8))) : std::nullopt;
  if (command == "status" || command == "verbose status") {
    report(id, command != "status");
  } else if (command.starts_with("client protocol ")) {
    say(id, "SERVER PROTOCOL 2\n");
  } else if (limit) {
    client.limit = *limit;
    say(id, "OK\n");
  } else if (command == "set format text" || command == "set format json") {
    client.json = command.ends_with("json");
    say(id, "OK\n");
  } else if (command == "monitor") {
    client.next = Client::Next::events;
    client.deadline.cancel();
    say(id, "OK\n");
  } else {
    say(id, fmt::format("ERROR: Unknown command {}\n", printable(trim(line).substr(0, 80))));
  }
}

void StatusServer::report(ClientId id, bool verbose) {
  Client& client = *clients_.at(id);
  client.next = Client::Next::close;
  survey_({client.limit, client.json, verbose},
          [this, id, post = scope_.poster()](std::string report) {
            post([this, id, text = std::move(report)] {
              if (clients_.contains(id)) say(id, text);
            });
          });
}

void StatusServer::announce(const Peer& peer, Rank rank, std::string_view event) {
  for (const auto& [id, client] : clients_) {
    if (client->next == Client::Next::events && client->unsent.size() < kMostUnsentEvents) {
      say(id, event_line(peer, rank, event, client->json));
    }
  }
}

void StatusServer::say(ClientId id, std::string_view text) {
  Client& client = *clients_.at(id);
  client.unsent += text;
  if (!client.writing) write_more(id);
}

void StatusServer::write_more(ClientId id) {
  Client& writer = *clients_.at(id);
  writer.writing = true;
  writer.socket.write(std::make_shared<const std::string>(std::exchange(writer.unsent, {})),
                      [this, id](const Socket::Trouble& trouble) {
                        Client& client = *clients_.at(id);
                        client.writing = false;
                        if (trouble) {
                          clients_.erase(id);
                        } else if (!client.unsent.empty()) {
                          write_more(id);
                        } else if (client.next == Client::Next::line) {
                          take_line(id);
                        } else if (client.next == Client::Next::close) {
                          // Closing with unread input would reset the connection, and could destroy
                          // the report.
                          client.socket.shutdown_sending();
                          client.deadline.after(Seconds(1), [this, id] { clients_.erase(id); });
                          read_more(id);
                        }
                      });
}

}  // namespace weightcast
