#include <fcntl.h>

#include <numeric>

#include "files/file.h"
#include "net/channel.h"
#include "transport/rdma/fabric_link.h"
#include "transport/transport.h"
#include "yardsticks.h"

namespace weightcast::yardsticks {
namespace {

constexpr std::size_t kPiece = 1 << 20;
constexpr std::uint32_t kInFlight = 16;

struct Peer {
  IoWatchdog watchdog;
  const WaitLimits wait{Seconds(60), watchdog, [] {}};
  const Channel channel{Fd(STDIN_FILENO)};
};

struct FabricPeer : Peer {
  explicit FabricPeer(FabricLink::End end) : link(first_card(), memory.bytes(), end) {
    std::ranges::fill(memory.bytes(), 'x');
  }

  static Card first_card() {
    const CardChoice choice = CardChoice::make({.required = true});
    if (choice.otherwise) throw Failure(choice.otherwise->why);
    return *choice.towards(false).front();
  }

  [[nodiscard]] msg::Pool hear() const {
    return std::get<msg::Pool>(channel.receive(kStreamMessageBytes, wait));
  }

  DmaMemory memory{kPiece * kInFlight};
  FabricLink link;
};

}  // namespace

void serve_reads() {
  FabricPeer peer(FabricLink::End::target);
  peer.channel.send(peer.link.expect(peer.hear().address), peer.wait);
  do {
    peer.link.advance();
  } while (!peer.link.wait(peer.channel.fd(), Seconds(1)));
}

void read_bare(std::uint64_t bytes) {
  FabricPeer peer(FabricLink::End::reader);
  peer.channel.send(msg::Pool{peer.link.address()}, peer.wait);
  peer.link.connect(peer.hear());
  const Clock::time_point began = Clock::now();
  std::vector<std::uint32_t> idle(kInFlight);
  std::iota(idle.begin(), idle.end(), 0);
  const std::uint64_t reads = bytes / kPiece;
  for (std::uint64_t posted = 0, ended = 0; ended < reads;) {
    for (; posted < reads && !idle.empty() &&
           peer.link.read(idle.back(), idle.back() * kPiece, kPiece);
         ++posted)
      idle.pop_back();
    const std::vector<std::uint32_t> tags = peer.link.advance();
    if (tags.empty()) peer.link.wait(-1, WaitLimits::kCheckPeriod);
    ended += tags.size();
    idle.insert(idle.end(), tags.begin(), tags.end());
  }
  fmt::print("{}\n", Seconds(Clock::now() - began).count());
  peer.channel.send(msg::Taken{}, peer.wait);
}

void send_file(const std::string& path) {
  const Peer peer;
  const File file(Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), path, ErrorCode::source);
  const std::uint64_t size = file.status().size;
  std::vector<char> buffer(kPiece / 2);
  for (std::uint64_t offset = 0; offset < size; offset += buffer.size()) {
    buffer.resize(std::min(buffer.size(), size - offset));
    if (!file.read_at(offset, buffer)) fail_at(ErrorCode::source, path, "it has shrunk", "");
    const auto length = static_cast<std::uint32_t>(buffer.size());
    peer.channel.send(msg::Chunks{{{.length = length, .digest = digest_of(buffer)}}}, peer.wait,
                      true);
    peer.channel.write(buffer, peer.wait);
  }
  peer.channel.send(msg::Chunks{}, peer.wait);
}

void receive_file(const std::string& path) {
  const Peer peer;
  const File file(Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)), path,
                  ErrorCode::destination);
  std::vector<char> buffer;
  for (std::uint64_t offset = 0;; offset += buffer.size()) {
    const auto next = std::get<msg::Chunks>(peer.channel.receive(kStreamMessageBytes, peer.wait));
    if (next.headers.empty()) return;
    buffer.resize(next.headers.front().length);
    peer.channel.read(buffer, peer.wait);
    if (digest_of(buffer) != next.headers.front().digest)
      fail_at(ErrorCode::corrupt, path, "damaged", "");
    file.write_at(offset, buffer);
  }
}

}  // namespace weightcast::yardsticks
