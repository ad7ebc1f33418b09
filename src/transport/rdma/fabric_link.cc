#include "transport/rdma/fabric_link.h"

#include <fmt/core.h>
#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/fail.h"
#include "base/system.h"
#include "transport/rdma/libfabric.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestAddress = 256;
// For providers whose queues have no descriptor to wait on.
constexpr Seconds kNap{50e-6};
// Datagram providers set up their connections behind the descriptor's back.
constexpr Seconds kLongestDatagramWait{1e-3};

// Of each of an endpoint's two queues. Their defaults run to thousands on efa, which locks a packet
// buffer for every entry, and each stream has an endpoint. Receiving needs some even though we send
// no messages, because datagram providers talk among themselves.
constexpr std::size_t kQueueEntries = 256;
static_assert(kQueueEntries >= FabricLink::kMostReads);

void shorten_queues(fi_info& info) {
  info.tx_attr->size = std::min(info.tx_attr->size, kQueueEntries);
  info.rx_attr->size = std::min(info.rx_attr->size, kQueueEntries);
}

// Room for the data that a provider appends to an event.
struct ConnectionEvent {
  alignas(fi_eq_cm_entry) std::array<char, sizeof(fi_eq_cm_entry) + 256> bytes{};

  [[nodiscard]] fi_info* info() const {
    fi_info* found = nullptr;
    std::memcpy(static_cast<void*>(&found), &bytes[offsetof(fi_eq_cm_entry, info)], sizeof(void*));
    return found;
  }

  [[nodiscard]] std::uint64_t ticket() const {
    std::uint64_t found = 0;
    std::memcpy(&found, &bytes[sizeof(fi_eq_cm_entry)], sizeof found);
    return found;
  }
};

}  // namespace

struct FabricLink::State {
  State(Card chosen, std::span<char> bytes) : card(std::move(chosen)), memory(bytes) {}

  [[noreturn]] void raise(std::string_view action, std::int64_t code) const {
    fail(ErrorCode::transport,
         fmt::format("cannot {} through {}: {}", action, card.name,
                     Libfabric::get().strerror(static_cast<int>(std::abs(code)))),
         "run 'weightcast doctor' on both hosts, or choose cards with --rdma-device");
  }

  void require(std::int64_t result, std::string_view action) const {
    if (result < 0) raise(action, result);
  }

  // `make` is a libfabric call that takes the place for its new object.
  template <class Object, class Make>
  void open(FabricPtr<Object>& owner, std::string_view action, const Make& make) {
    Object* object = nullptr;
    require(make(&object), action);
    owner.reset(object);
  }

  void open_queues() {
    open(fabric, "open the fabric",
         [&](auto** out) { return Libfabric::get().fabric(info->fabric_attr, out, nullptr); });
    open(domain, "open the card",
         [&](auto** out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
    open(completions, "open a queue", [&](auto** out) {
      // Up to 1.18, verbs sets aside the whole receive queue, and posts reads only on what is left.
      fi_cq_attr wanted{
          .size = 2 * kQueueEntries, .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD};
      if (fi_cq_open(domain.get(), &wanted, out, nullptr) == 0) return 0;
      wanted.wait_obj = FI_WAIT_NONE;
      return fi_cq_open(domain.get(), &wanted, out, nullptr);
    });
    if (card.connects) {
      fi_eq_attr wanted{.wait_obj = FI_WAIT_FD};
      open(events, "open a queue",
           [&](auto** out) { return fi_eq_open(fabric.get(), &wanted, out, nullptr); });
      watch(events->fid);
    } else {
      fi_av_attr wanted{.type = info->domain_attr->av_type, .count = 1};
      open(addresses, "open an address table",
           [&](auto** out) { return fi_av_open(domain.get(), &wanted, out, nullptr); });
    }
    watch(completions->fid);
  }

  void watch(fid& queue) {
    int descriptor = -1;
    if (fi_control(&queue, FI_GETWAIT, &descriptor) != 0) {
      blind = true;
      return;
    }
    queues.push_back(&queue);
    descriptors.push_back({.fd = descriptor, .events = POLLIN});
  }

  void open_endpoint(fi_info* about) {
    open(endpoint, "open an endpoint",
         [&](auto** out) { return fi_endpoint(domain.get(), about, out, nullptr); });
    require(fi_ep_bind(endpoint.get(), card.connects ? &events->fid : &addresses->fid, 0),
            "set up an endpoint");
    require(fi_ep_bind(endpoint.get(), &completions->fid, FI_TRANSMIT | FI_RECV),
            "set up an endpoint");
    require(fi_enable(endpoint.get()), "set up an endpoint");
  }

  void listen() {
    open(listener, "listen",
         [&](auto** out) { return fi_passive_ep(fabric.get(), info.get(), out, nullptr); });
    require(fi_pep_bind(listener.get(), &events->fid, 0), "listen");
    require(fi_listen(listener.get()), "listen");
  }

  void register_memory(std::uint64_t access) {
    const std::size_t key_bits = 8 * std::clamp<std::size_t>(info->domain_attr->mr_key_size, 1, 8);
    fid_mr* made = nullptr;
    const int result = fi_mr_reg(domain.get(), memory.data(), memory.size(), access, 0,
                                 random_number() >> (64 - key_bits), 0, &made, nullptr);
    if (const auto limit = lockable_bytes();
        limit && (result == -FI_ENOMEM || result == -FI_EPERM)) {
      fail(ErrorCode::transport,
           fmt::format("cannot register memory with {}: only {} may be locked", card.name,
                       format_size(*limit)),
           kLockRemedy);
    }
    require(result, "register memory");
    region.reset(made);
    if ((info->domain_attr->mr_mode & FI_MR_ENDPOINT) == 0 || !endpoint) return;
    require(fi_mr_bind(made, &endpoint->fid, 0), "register memory");
    require(fi_mr_enable(made), "register memory");
  }

  // A provider reads as many bytes as its addresses have, however few the peer sent.
  static std::string padded(std::string address) {
    address.resize(kLongestAddress);
    return address;
  }

  void add_peer(const std::string& address) {
    const int added = fi_av_insert(addresses.get(), padded(address).data(), 1, &peer, 0, nullptr);
    if (added != 1) raise("find the other host", added < 0 ? added : FI_EADDRNOTAVAIL);
  }

  void on_caller(const ConnectionEvent& event) {
    const FabricPtr<fi_info> request(event.info());
    if (endpoint || event.ticket() != ticket) {
      fi_reject(listener.get(), request->handle, nullptr, 0);
      return;
    }
    shorten_queues(*request);
    open_endpoint(request.get());
    require(fi_accept(endpoint.get(), nullptr, 0), "accept a connection");
  }

  void take_events() {
    while (events) {
      ConnectionEvent event;
      std::uint32_t kind = 0;
      const ssize_t got =
          fi_eq_read(events.get(), &kind, event.bytes.data(), event.bytes.size(), 0);
      if (got == -FI_EAGAIN) return;
      if (got == -FI_EAVAIL) {
        fi_eq_err_entry error{};
        fi_eq_readerr(events.get(), &error, 0);
        raise(connected ? "stay connected" : "connect", error.err);
      }
      require(got, "connect");
      if (kind == FI_CONNREQ) on_caller(event);
      if (kind == FI_CONNECTED) connected = true;
      if (kind == FI_SHUTDOWN) raise("stay connected", FI_ECONNRESET);
    }
  }

  Card card;
  std::span<char> memory;
  std::array<fi_context2, kMostReads> contexts{};  // by tag
  // Closed from the bottom up: each must outlive those after it.
  FabricPtr<fi_info> info{Libfabric::get().dupinfo(card.info.get())};
  FabricPtr<fid_fabric> fabric;
  FabricPtr<fid_eq> events;
  FabricPtr<fid_domain> domain;
  FabricPtr<fid_cq> completions;
  FabricPtr<fid_av> addresses;
  FabricPtr<fid_mr> region;
  FabricPtr<fid_pep> listener;
  FabricPtr<fid_ep> endpoint;

  std::vector<fid*> queues;
  std::vector<pollfd> descriptors{pollfd{}};  // the caller's socket, then the queues'
  bool blind = false;                         // some queue has none
  bool connected = !card.connects;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  std::uint64_t ticket = random_number();
  msg::Pool target;
};

FabricLink::FabricLink(const Card& card, std::span<char> memory, End end)
    : state_(std::make_unique<State>(card, memory)) {
  State& state = *state_;
  if (!state.info) throw std::bad_alloc();
  shorten_queues(*state.info);
  state.open_queues();
  if (!card.connects) state.open_endpoint(state.info.get());
  if (card.connects && end == End::target) state.listen();
  state.register_memory(end == End::target ? FI_REMOTE_READ : FI_READ);
}

FabricLink::~FabricLink() {
  // Memory that is bound to an endpoint has to be let go of first.
  if ((state_->info->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0) state_->region.reset();
}

std::string FabricLink::address() const {
  const State& state = *state_;
  if (state.card.connects && !state.listener) {
    // Nobody calls a reader, but the target chooses its card by this.
    const auto* const own = static_cast<const char*>(state.info->src_addr);
    return own == nullptr ? "" : std::string(own, state.info->src_addrlen);
  }
  std::string name(kLongestAddress, '\0');
  std::size_t size = name.size();
  state.require(
      fi_getname(state.listener ? &state.listener->fid : &state.endpoint->fid, name.data(), &size),
      "get an address");
  name.resize(size);
  return name;
}

msg::Pool FabricLink::expect(const std::string& reader) {
  State& state = *state_;
  if (!state.card.connects) state.add_peer(reader);
  const bool by_address = (state.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  return {.address = address(),
          .ticket = state.ticket,
          .key = fi_mr_key(state.region.get()),
          .base = by_address ? std::bit_cast<std::uintptr_t>(state.memory.data()) : 0};
}

void FabricLink::connect(const msg::Pool& target) {
  State& state = *state_;
  state.target = target;
  if (!state.card.connects) {
    state.add_peer(target.address);
    return;
  }
  // verbs wants to know its peer when the endpoint is made. libfabric frees the address.
  fi_info& info = *state.info;
  std::free(std::exchange(info.dest_addr, std::calloc(1, kLongestAddress)));
  if (info.dest_addr == nullptr) throw std::bad_alloc();
  info.dest_addrlen = target.address.copy(static_cast<char*>(info.dest_addr), kLongestAddress);
  state.open_endpoint(&info);
  state.require(
      fi_connect(state.endpoint.get(), info.dest_addr, &target.ticket, sizeof target.ticket),
      "connect");
}

bool FabricLink::read(std::uint32_t tag, std::size_t offset, std::size_t length) {
  State& state = *state_;
  if (!state.connected) return false;
  const ssize_t result =
      fi_read(state.endpoint.get(), state.memory.subspan(offset).data(), length,
              fi_mr_desc(state.region.get()), state.peer, state.target.base + offset,
              state.target.key, &state.contexts.at(tag));
  if (result != -FI_EAGAIN) state.require(result, "read");
  return result == 0;
}

std::vector<std::uint32_t> FabricLink::advance() {
  State& state = *state_;
  // Once connected, events are looked for only when wait() has seen one.
  if (!state.connected) state.take_events();
  std::array<fi_cq_entry, kMostReads> entries{};
  const ssize_t count = fi_cq_read(state.completions.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return {};
  if (count == -FI_EAVAIL) {
    fi_cq_err_entry error{};
    fi_cq_readerr(state.completions.get(), &error, 0);
    state.raise("read", error.err);
  }
  state.require(count, "read");
  std::vector<std::uint32_t> tags;
  for (const fi_cq_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
    tags.push_back(static_cast<std::uint32_t>(static_cast<fi_context2*>(entry.op_context) -
                                              state.contexts.data()));
  }
  return tags;
}

bool FabricLink::wait(int socket, Seconds most) {
  State& state = *state_;
  if (!state.card.connects) most = std::min(most, kLongestDatagramWait);
  if (state.blind) most = std::min(most, kNap);
  if (most > Seconds(0) && !state.queues.empty() &&
      fi_trywait(state.fabric.get(), state.queues.data(), static_cast<int>(state.queues.size())) !=
          0) {
    most = {};
    state.take_events();
  }
  const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(most).count();
  const timespec limit{.tv_sec = nanoseconds / 1'000'000'000,
                       .tv_nsec = nanoseconds % 1'000'000'000};
  state.descriptors.front() = {.fd = socket, .events = POLLIN};
  const bool woken =
      ::ppoll(state.descriptors.data(), state.descriptors.size(), &limit, nullptr) > 0;
  if (state.events && (state.blind || (woken && state.descriptors.at(1).revents != 0)))
    state.take_events();
  return woken && state.descriptors.front().revents != 0;
}

}  // namespace weightcast
