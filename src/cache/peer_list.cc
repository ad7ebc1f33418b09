#include "cache/peer_list.h"

#include "base/thread_pool.h"

namespace weightcast {
namespace {

constexpr std::chrono::seconds kBetweenLookups{2};
// So that a thousand names do not keep the name server busy.
constexpr std::chrono::milliseconds kPausePerName{20};
constexpr std::size_t kLookupsAtOnce = 16;

}  // namespace

PeerList::PeerList(Scheduler& loop, const std::vector<std::string>& names, std::uint16_t port,
                   Log log)
    : loop_(loop), log_(std::move(log)), scope_(loop) {
  for (const std::string& name : names) {
    HostPort& peer = names_.emplace_back(parse_host_port(name));
    peer.port = peer.port.value_or(port);
  }
  if (names_.empty()) contacts_.emplace();
}

std::optional<std::vector<Contact>> PeerList::contacts() {
  if (!names_.empty() && loop_.now() >= next_lookup_) look_up();
  return contacts_;
}

void PeerList::look_up() {
  next_lookup_ = Clock::time_point::max();
  const auto end = [this](const std::set<std::pair<std::string, std::uint16_t>>& found,
                          const std::string& trouble) {
    next_lookup_ = loop_.now() + kBetweenLookups + (std::ssize(names_) * kPausePerName);
    if (std::exchange(last_trouble_, trouble) != trouble && !trouble.empty())
      log_(LogLevel::warning, "--peers: " + trouble);
    // A name server that is down says nothing about the peers.
    if (found.empty() && contacts_) return;
    std::vector<Contact>& contacts = contacts_.emplace();
    for (const auto& [ip, port] : found) contacts.push_back({.port = port, .only_ip = ip});
  };
  try {
    loop_.run_blocking([names = names_, end, post = scope_.poster()] {
      std::mutex mutex;
      std::set<std::pair<std::string, std::uint16_t>> found;
      std::set<std::string> troubles;
      ThreadPool().for_each(names.size(), std::min(names.size(), kLookupsAtOnce) - 1,
                            [&](std::size_t at) {
                              try {
                                const std::vector<std::string> ips = resolve_host(names[at].host);
                                const std::scoped_lock lock(mutex);
                                for (const std::string& ip : ips)
                                  found.emplace(ip, names[at].port.value_or(0));
                              } catch (const std::exception&) {
                                const std::scoped_lock lock(mutex);
                                troubles.insert(current_error().cause);
                              }
                            });
      post(std::bind_front(end, found, troubles.empty() ? "" : *troubles.begin()));
    });
  } catch (const Failure& failure) {
    end({}, failure.error().cause);
  }
}

}  // namespace weightcast
