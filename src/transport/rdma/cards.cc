#include "transport/rdma/cards.h"

#include <fmt/core.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "net/addresses.h"
#include "transport/rdma/fabric_link.h"
#include "transport/rdma/libfabric.h"
#include "transport/rdma/ports.h"

namespace weightcast {
namespace {

FabricPtr<fi_info> query_fabrics() {
  const Libfabric& library = Libfabric::get();
  const FabricPtr<fi_info> hints(library.dupinfo(nullptr));
  if (!hints) throw std::bad_alloc();
  // No address format is asked for: efa has only its own, and verbs lists each card under several.
  hints->caps = FI_RMA | FI_READ | FI_REMOTE_READ;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  // For a program that asks for less than 1.18, efa imitates reads on some cards that could do
  // them.
  const std::uint32_t version = std::min<std::uint32_t>(library.version(), FI_VERSION(1, 18));
  fi_info* found = nullptr;
  library.getinfo(version, nullptr, nullptr, 0, hints.get(), &found);
  return FabricPtr<fi_info>(found);
}

// Of a socket address as libfabric or a peer gave it. Empty if it is another kind of address.
std::string ip_in(std::string_view address) {
  sockaddr_storage aligned{};
  std::memcpy(&aligned, address.data(), std::min(address.size(), sizeof aligned));
  const std::size_t size =
      aligned.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  return address.size() < size ? "" : ip_text(std::bit_cast<const sockaddr*>(&aligned));
}

std::string ip_of(const fi_info& info) {
  const bool is_socket_address = info.addr_format == FI_SOCKADDR ||
                                 info.addr_format == FI_SOCKADDR_IN ||
                                 info.addr_format == FI_SOCKADDR_IN6;
  if (!is_socket_address || info.src_addr == nullptr) return {};
  return ip_in({static_cast<const char*>(info.src_addr), info.src_addrlen});
}

// Only addresses of one kind can be connected. The best comes first.
enum class AddressKind : std::uint8_t { ipv4, ipv6, native };

AddressKind address_kind(const std::string& ip) {
  if (ip.empty()) return AddressKind::native;
  return ip.find(':') == std::string::npos ? AddressKind::ipv4 : AddressKind::ipv6;
}

const char* address_kind_name(const std::string& ip) {
  return std::array{"an IPv4 address", "only an IPv6 address", "no IP address"}.at(
      static_cast<std::size_t>(address_kind(ip)));
}

// verbs lists every port under its GID as well, but on Ethernet only IP addresses can be resolved.
bool is_unroutable_gid(const fi_info& info) {
  const char* link = info.nic != nullptr && info.nic->link_attr != nullptr
                         ? info.nic->link_attr->network_type
                         : nullptr;
  return info.addr_format == FI_SOCKADDR_IB &&
         (link == nullptr || std::string_view(link) != "InfiniBand");
}

std::optional<Card> as_card(const fi_info& info, const std::vector<InterfaceAddress>& interfaces) {
  constexpr std::array kSoftware{"tcp", "net", "sockets", "udp", "shm", "sm2"};
  const bool connects = info.ep_attr->type == FI_EP_MSG;
  const std::string provider = info.fabric_attr->prov_name;
  const std::string ip = ip_of(info);
  // A link-local address means nothing to a peer. ofi_rxd only imitates reads, and ofi_rxm adds
  // nothing to verbs but a crash on closing, in libfabric 1.17.
  if ((!connects && info.ep_attr->type != FI_EP_RDM) || ip.starts_with("fe80:") ||
      provider.ends_with("ofi_rxd") || provider == "verbs;ofi_rxm" ||
      info.ep_attr->protocol == FI_PROTO_RDMA_CM_IB_XRC) {
    return std::nullopt;
  }
  // From 2.1, efa lists each card first as efa-direct, which cannot talk to the usual efa of a
  // peer.
  if (is_unroutable_gid(info) || std::string_view(info.fabric_attr->name) == "efa-direct")
    return std::nullopt;
  const auto known = std::ranges::find(interfaces, ip, &InterfaceAddress::ip);
  return Card{.provider = provider,
              .name = info.domain_attr->name,
              .network = info.fabric_attr->name,
              .connects = connects,
              .software = std::ranges::count(kSoftware, split(provider, ';').front()) > 0,
              .loopback = !ip.empty() && is_loopback_ip(ip),
              .address = known == interfaces.end() ? InterfaceAddress{ip, 128} : *known,
              .info = {Libfabric::get().dupinfo(&info), FabricCloser()}};
}

// libfabric adds a suffix to the names of some devices, as in "efa_0-rdm".
bool is_called(const Card& card, const std::string& name) {
  return card.name == name || card.name.starts_with(name + "-") ||
         card.provider + "/" + card.name == name;
}

msg::Fallback without_cards(const std::vector<RdmaPort>& ports) {
  if (ports.empty()) {
    return {make_error(ErrorCode::transport, "there is no RDMA device",
                       "if there is a card, load its driver; to try RDMA on ordinary sockets, set "
                       "FI_PROVIDER=tcp and pass --transport rdma"),
            true};
  }
  const auto working = std::ranges::find_if(ports, [](const auto& port) { return !port.problem; });
  if (working == ports.end()) return {ports.front().problem.value_or(Error{})};
  const auto filter = environment_variable("FI_PROVIDER");
  return {make_error(ErrorCode::transport, "libfabric has no provider for " + working->device,
                     filter
                         ? fmt::format("unset FI_PROVIDER, which is '{}'", *filter)
                         : "give its interface an IP address (IPoIB, on InfiniBand), and install "
                           "ibverbs-providers")};
}

void keep_named(std::vector<Card>& cards, const std::vector<std::string>& names,
                const std::vector<RdmaPort>& ports) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(cards, [&](const Card& card) { return is_called(card, name); }))
      continue;
    const auto port = std::ranges::find(ports, name, &RdmaPort::device);
    if (port != ports.end()) throw Failure(without_cards({*port}).why);
    std::set<std::string> known;
    for (const Card& card : cards) known.insert(card.name);
    fail(ErrorCode::transport, fmt::format("there is no RDMA device called '{}'", name),
         known.empty() ? without_cards(ports).why.remedy
                       : "give --rdma-device one of " + list_some({known.begin(), known.end()}));
  }
  std::erase_if(cards, [&](const Card& card) {
    return std::ranges::none_of(names, [&](const auto& name) { return is_called(card, name); });
  });
}

std::vector<Card> usable_cards(const CardWishes& wishes, const std::vector<RdmaPort>& ports) {
  std::vector<Card> cards = list_cards();
  const bool asked = wishes.required || !wishes.names.empty();
  const auto filter = environment_variable("FI_PROVIDER");
  const bool may_imitate = asked && filter && !filter->starts_with('^');
  std::erase_if(cards, [&](const Card& card) {
    const auto is_its = [&](const RdmaPort& port) { return is_called(card, port.device); };
    if (card.software) return !may_imitate;
    return std::ranges::any_of(ports, is_its) && std::ranges::none_of(ports, [&](const auto& port) {
             return is_its(port) && !port.problem;
           });
  });
  if (!wishes.names.empty()) keep_named(cards, wishes.names, ports);
  if (cards.empty()) return cards;
  std::erase_if(cards, [best = cards.front()](const Card& card) {
    return card.provider != best.provider || card.connects != best.connects ||
           card.address.ip.empty() != best.address.ip.empty();
  });
  // Only a trial shows whether the limit binds this process and this provider.
  if (const auto limit = lockable_bytes(); limit && *limit < kLeastLockable)
    cards.front().try_opening(*limit + 1);
  return cards;
}

}  // namespace

void Card::try_opening(std::size_t pool_bytes) const {
  const DmaMemory memory(pool_bytes);
  const FabricLink trial(*this, memory.bytes(), FabricLink::End::target);
}

std::vector<Card> list_cards() { return cards_among(query_fabrics().get(), local_addresses({})); }

std::vector<Card> cards_among(const fi_info* found,
                              const std::vector<InterfaceAddress>& interfaces) {
  std::vector<Card> cards;
  for (const fi_info* info = found; info != nullptr; info = info->next) {
    if (auto card = as_card(*info, interfaces)) cards.push_back(std::move(*card));
  }
  // A connected endpoint needs no buffers of its own, and so opens in a fraction of the time.
  std::ranges::stable_sort(cards, {}, [](const Card& card) {
    return std::tuple(card.software, !card.connects, address_kind(card.address.ip));
  });
  std::set<std::tuple<std::string, std::string>> seen;
  std::vector<Card> distinct;
  for (Card& card : cards) {
    if (seen.emplace(card.provider, card.name).second) distinct.push_back(std::move(card));
  }
  return distinct;
}

CardChoice CardChoice::make(const CardWishes& wishes) {
  const std::vector<RdmaPort> ports = list_rdma_ports();
  const bool any_works = std::ranges::any_of(ports, [](const auto& port) { return !port.problem; });
  CardChoice choice;
  try {
    if (any_works || wishes.required || !wishes.names.empty())
      choice.cards = usable_cards(wishes, ports);
    if (choice.cards.empty()) choice.otherwise = without_cards(ports);
  } catch (const Failure& failure) {
    choice.otherwise = {failure.error()};
  }
  std::ranges::sort(choice.cards, {}, &Card::name);
  return choice;
}

std::vector<const Card*> CardChoice::towards(bool this_machine) const {
  std::vector<const Card*> fitting;
  std::vector<const Card*> all;
  for (const Card& card : cards) {
    all.push_back(&card);
    if (card.loopback == this_machine) fitting.push_back(&card);
  }
  return fitting.empty() ? all : fitting;
}

// verbs names a fabric by its GID prefix, which is the same for all RoCE cards and mostly for all
// InfiniBand ones, so only the subnet tells rails apart. Where that cannot decide, as on routed
// rails and efa, machines of one cluster mostly have the same cards, cabled in the same way.
const Card* CardChoice::answering(const msg::Bid& bid, bool this_machine) const {
  const std::string theirs = ip_in(bid.address);
  std::vector<const Card*> able = towards(this_machine);
  std::erase_if(able, [&](const Card* card) {
    // Release 0.1.0 bids without an address where endpoints connect.
    return card->provider != bid.provider || card->connects != bid.connects ||
           (card->connects && !bid.address.empty() &&
            address_kind(card->address.ip) != address_kind(theirs));
  });
  const auto is_elsewhere = [&](const Card* card) { return !in_subnet(card->address, theirs); };
  if (!std::ranges::all_of(able, is_elsewhere)) std::erase_if(able, is_elsewhere);
  if (able.empty()) return nullptr;
  std::ranges::rotate(able, able.begin() + static_cast<std::ptrdiff_t>(bid.stream % able.size()));
  return *std::ranges::max_element(able, {}, [&](const Card* card) {
    return std::pair(card->network == bid.network, card->name == bid.card);
  });
}

Error CardChoice::why_none_answers(const msg::Bid& bid) const {
  const Card& ours = cards.front();
  if (ours.provider != bid.provider || ours.connects != bid.connects) {
    return make_error(ErrorCode::transport,
                      fmt::format("its cards use libfabric's {} provider, and its peer's use {}",
                                  ours.provider, bid.provider),
                      "set FI_PROVIDER to the same on both");
  }
  return make_error(ErrorCode::transport,
                    fmt::format("its {} has {}, and its peer's {} has {}", ours.name,
                                address_kind_name(ours.address.ip), bid.card,
                                address_kind_name(ip_in(bid.address))),
                    "give the cards of both hosts addresses of the same kind");
}

}  // namespace weightcast
