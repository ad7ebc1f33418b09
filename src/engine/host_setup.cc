#include "engine/host_setup.h"

#include <unistd.h>

#include "base/strings.h"
#include "base/system.h"
#include "launch/host_list.h"
#include "weightcast/text.h"

namespace weightcast {

std::unique_ptr<Acceptor> open_port(const HostContext& context) {
  const Membership& membership = context.membership;
  const bool loopback_only = membership.local || membership.size == 1;
  const auto& range = context.options.port_range;
  std::vector<std::uint16_t> ports = membership.member_ports;
  ports.push_back(0);
  std::string remedy = "widen --port-range";
  if (membership.rank == 0 && !membership.coordinator_ports.empty()) {
    ports = membership.coordinator_ports;
    remedy =
        "see whether another rank 0 is running there, or choose a port with --coordinator "
        "HOST:PORT";
  } else if (range) {
    ports.clear();
    for (unsigned port = range->first; port <= range->last; ++port) {
      // Rank 0 may start after us on this host, and needs its port to be free.
      if (std::ranges::count(membership.coordinator_ports, port) == 0 ||
          range->first == range->last) {
        ports.push_back(static_cast<std::uint16_t>(port));
      }
    }
  }
  std::vector<std::string> busy;
  for (const std::uint16_t port : ports) {
    if (auto acceptor =
            Acceptor::listen(context.event_loop, {loopback_only ? "127.0.0.1" : "", port}))
      return acceptor;
    busy.push_back(std::to_string(port));
  }
  fail(ErrorCode::network,
       fmt::format("cannot listen: {} {} {} in use", busy.size() == 1 ? "port" : "ports",
                   list_some(busy), busy.size() == 1 ? "is" : "are"),
       remedy);
}

// Host names lead to the management network, and ssh and the way to rank 0 follow host names.
void mark_management(Contact& contact, std::string_view ip) {
  for (InterfaceAddress& address : contact.addresses) {
    if (address.ip == ip) address.management = true;
  }
}

Context context_for(EventLoop& loop, Inbox& inbox, const Membership& membership,
                    GroupOptions options) {
  Context context{
      .loop = loop,
      .rank = membership.rank,
      .size = membership.size,
      .self = {.host = membership.host,
               .pid = static_cast<std::uint32_t>(::getpid()),
               .stores = membership.stores,
               .supplies = membership.supplies,
               .locality = membership.locality},
      .options = std::move(options),
      .log = [&inbox](LogLevel level,
                      const std::string& text) { inbox.put(Inbox::Log{level, printable(text)}); },
      .coordinator = membership.coordinator,
      .restartable = membership.restartable,
      .stays = membership.stays,
      .local = membership.local,
      .cores = usable_cores(),
      .seed = random_number(),
      .measures_time = true};
  for (const std::string& host : membership.launched)
    context.launched.emplace_back(without_user(host));
  return context;
}

void find_addresses(Context& context) {
  Contact& contact = context.self.contact;
  contact.network = context.local ? 0 : namespace_identity("net");
  contact.addresses = local_addresses(context.options.interfaces);
  context.self.subnet = main_subnet(contact.addresses);
  // "CLIENT PORT SERVER PORT"
  const std::string ssh = environment_variable("SSH_CONNECTION").value_or("");
  if (const auto words = split(ssh, ' '); words.size() == 4) mark_management(contact, words[2]);
}

}  // namespace weightcast
