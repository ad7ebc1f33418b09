#include "targets.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <stdexcept>

#include "../codec/samples.h"
#include "agent/hub_request.h"
#include "base/codec.h"
#include "base/strings.h"
#include "cache/allow_list.h"
#include "codec/compressor.h"
#include "core/layout.h"
#include "core/limits.h"
#include "files/area_name.h"
#include "health/status_report.h"
#include "health/status_server.h"
#include "launch/host_list.h"
#include "launch/launchers.h"
#include "launch/orders.h"
#include "launch/shell_words.h"
#include "net/addresses.h"
#include "origin/sources.h"
#include "origin/web/aws.h"
#include "spec/spec.h"
#include "store/memory_store.h"
#include "weightcast/text.h"
#include "wire/catalog_pages.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"
#include "wire/opening.h"

namespace weightcast {
namespace {

void promise(bool kept, const char* what) {
  if (!kept) throw std::logic_error(what);
}

void unless_refused(const std::function<void()>& parse) {
  try {
    parse();
  } catch (const Failure& failure) {
    promise(printable(failure.what()) == failure.what(), "an error is safe to print");
  }
}

// For what must succeed inside unless_refused().
template <class Call>
auto surely(const Call& call) {
  try {
    return call();
  } catch (const Failure& failure) {
    throw std::logic_error(fmt::format("what we wrote is refused: {}", failure.what()));
  }
}

bool stays_inside(std::string_view path) {
  return path.find('\0') == std::string_view::npos &&
         std::ranges::none_of(split(path, '/'),
                              [](std::string_view name) { return name.empty() || name == ".."; });
}

// The input is a frame's body. The hash is added here, since no search would find it.
void fuzz_body(std::string_view input, std::uint16_t version) {
  unless_refused([&] {
    Encoder rest;
    rest.put_raw(input);
    rest.put_fixed(stable_hash(input), 8);
    const auto decoded = decode_envelope(rest.take(), version);
    if (!decoded) return;
    const Envelope& envelope = *decoded;
    const Frame frame = make_frame(envelope.transfer, envelope.message, version);
    const auto again =
        surely([&] { return decode_envelope(frame->substr(kFrameHeaderBytes), version); });
    promise(again && again->message.index() == envelope.message.index(),
            "a message keeps its kind");
    if (const auto* want = std::get_if<msg::Want>(&envelope.message)) {
      promise(
          std::ranges::all_of(from_runs(want->chunks, 1000), [](ChunkId id) { return id < 1000; }),
          "chunks are within their bound");
    }
  });
}

void fuzz_messages(std::string_view input) {
  fuzz_body(input, kAgentVersions.lowest);
  fuzz_body(input, kProtocolVersion);
  unless_refused(
      [&] { promise(decode_frame_length(input, 1000) <= 1000, "a frame is within its bound"); });
  std::ignore = Greeting::decode(input);
  if (const auto introduction = Introduction::decode(input))
    promise(introduction->encode() == input, "an introduction has one spelling");
  const std::string line = fmt::format("weightcast {} {}", kProtocolVersion, to_hex(input));
  unless_refused([&] { read_invitation(line); });
  unless_refused([&] { read_order(line); });
  unless_refused([&] { read_order(input); });
}

void check_manifest(const Manifest& manifest) {
  for (EntryId id = 0; id < manifest.size(); ++id) {
    const Entry& entry = manifest[id];
    promise(stays_inside(entry.path) && !entry.target.starts_with('/'), "no path leaves the tree");
    promise(manifest.find(entry.path) == id, "every entry is found");
    if (const std::string_view folder = parent_of(entry.path); !folder.empty()) {
      const auto parent = manifest.find(folder);
      promise(parent && manifest[*parent].kind == EntryKind::directory,
              "no path passes through a link");
    }
  }
  std::vector<Entry> again;
  for (const std::string& page : pack_entries(manifest.entries()))
    surely([&] { unpack_entries(page, [&](Entry entry) { again.push_back(std::move(entry)); }); });
  promise(again == manifest.entries(), "a manifest survives packing");
  if (manifest.bytes() > 1 << 30) return;
  const Layout layout(manifest, {.chunk_bytes = 1 << 20, .batch_bytes = 1 << 20});
  std::uint64_t bytes = 0;
  for (ChunkId chunk = 0; chunk < layout.chunk_count(); ++chunk)
    bytes += layout.extent(chunk).length;
  promise(bytes == manifest.bytes(), "the chunks cover the files");
}

// A page of entries; and for a catalog, the first byte says where its pins begin.
void fuzz_manifests(std::string_view input) {
  Manifest manifest;
  unless_refused(
      [&] { unpack_entries(input, [&](Entry entry) { manifest.append(std::move(entry)); }); });
  check_manifest(manifest);
  if (input.empty()) return;
  const std::string_view entries = input.substr(1, static_cast<unsigned char>(input.front()));
  for (const std::uint16_t version : {kAgentVersions.lowest, kProtocolVersion})
    unless_refused([&] {
      CatalogReader reader;
      reader.take(msg::Entries{std::string(entries)});
      const auto catalog =
          reader.take(msg::Pins{std::string(input.substr(1 + entries.size())), true}, version);
      promise(catalog && catalog->replicas.at(0).pins.size() == catalog->manifest.size(),
              "each entry has a pin");
    });
}

void fuzz_staging(std::string_view input) {
  if (const auto name = AreaName::parse(input))
    promise(name->text() == input, "an area has one name");
}

void check_hosts(const std::vector<std::string>& hosts) {
  promise(!hosts.empty() && hosts.size() <= limits::kMembers, "a list is within the limit");
  for (const std::string& host : hosts) {
    promise(!without_user(host).empty() && !host.starts_with('-') && printable(host) == host &&
                host.find(' ') == std::string::npos,
            "ssh takes a host for a host");
  }
}

// For the launchers, lines of NAME=VALUE.
void fuzz_hosts(std::string_view input) {
  unless_refused([&] { check_hosts(parse_host_list(input)); });
  unless_refused([&] { check_hosts(parse_host_file(input, "hosts")); });
  unless_refused([&] { promise(!parse_host_port(input).host.empty(), "an address has a host"); });
  unless_refused([&] { parse_listen_address(std::string(input), {}, "--listen"); });
  unless_refused([&] { split_words(input); });
  promise(split_words(quote_word(input)) == std::vector{std::string(input)},
          "a quoted word is one word");
  unless_refused([&] {
    detect_launcher([&](std::string_view name) -> std::optional<std::string> {
      if (name == "SLURM_HOSTFILE") return std::nullopt;  // it would be opened
      for (const std::string_view line : split(input, '\n')) {
        if (line.starts_with(std::string(name) + "="))
          return std::string(line.substr(name.size() + 1));
      }
      return std::nullopt;
    });
  });
}

void fuzz_sizes(std::string_view input) {
  unless_refused([&] {
    const std::uint64_t size = parse_size(input);
    promise(parse_rate(input) == size, "a size is the same as a rate");
    promise(!format_size(size).empty(), "every size can be shown");
  });
  unless_refused([&] { parse_rate(input); });
  unless_refused([&] {
    const PortRange range = parse_port_range(input);
    promise(range.first > 0 && range.first <= range.last, "a range has a port");
  });
  const std::string shown = printable(input);
  promise(printable(shown) == shown &&
              std::ranges::none_of(shown, [](unsigned char c) { return c < ' '; }),
          "what is printable moves no cursor");
  promise(to_plain_text(input).find('\r') == std::string::npos,
          "plain text has one kind of line end");
}

void fuzz_specs(std::string_view input) {
  unless_refused([&] {
    const Spec spec = Spec::parse(input);
    promise(!spec.segments.empty() || spec.ring, "a spec has a source");
    for (const Spec::File& file : spec.files)
      promise(stays_inside(file.path), "no file leaves the target");
    for (const Spec::Segment& segment : spec.segments) {
      for (const Spec::Range& range : segment.ranges.value_or(std::vector<Spec::Range>()))
        promise(range.start <= range.end, "a range does not run backwards");
    }
  });
}

// A real server, which must answer and then hang up, unless it is asked to monitor.
void fuzz_status(std::string_view input) {
  constexpr std::size_t kFitsTheSocket = 4096;
  const GroupStatus status{
      .formed = true, .roster = {{.host = "n0"}}, .answers = {{0, {.phase = "idle"}}}};
  std::pair<Fd, Fd> ends = make_socket_pair();
  input = input.substr(0, kFitsTheSocket);
  promise(::send(ends.first.get(), input.data(), input.size(), 0) == std::ssize(input),
          "the lines are sent");
  ::shutdown(ends.first.get(), SHUT_WR);

  const bool stays_open = lower_case(input).find("monitor") != std::string::npos;
  const timeval wait = stays_open ? timeval{.tv_usec = 2000} : timeval{.tv_sec = 30};
  ::setsockopt(ends.first.get(), SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof wait);

  static auto& loop = *new EventLoop([](const Error&) { std::abort(); });
  std::optional<StatusServer> server;
  loop.post([&] {
    server.emplace(loop, [&](const StatusServer::Request& request, const auto& done) {
      promise(request.limit > Seconds(0), "a survey has some time");
      done(request.json ? status_json(status) : status_text(status, request.verbose));
    });
    server->serve(Socket(loop, std::move(ends.second)));
  });
  std::string answer;
  std::array<char, 4096> piece{};
  // libFuzzer's alarm interrupts the call, and must not end the wait for a server that is stuck.
  const auto receive = [&] {
    return TEMP_FAILURE_RETRY(::recv(ends.first.get(), piece.data(), piece.size(), 0));
  };
  ssize_t got = 0;
  while ((got = receive()) > 0) answer.append(piece.data(), static_cast<std::size_t>(got));
  const bool hung_up = got == 0 || errno == ECONNRESET;
  const auto ended = std::make_shared<std::promise<void>>();
  loop.post([&, ended] {
    server.reset();
    ended->set_value();
  });
  ended->get_future().wait();
  promise(hung_up || stays_open, "the server hangs up");
  for (const std::string_view line : split(answer, '\n'))
    promise(printable(line) == line, "an answer is safe to print");
}

void fuzz_sources(std::string_view input) {
  const std::string text(input);
  unless_refused([&] {
    make_origin(text.find("://") == std::string::npos ? "hf://" + text : text, AgentAccess({}, {}));
  });
  unless_refused([&] {
    const HubAddress address = HubAddress::parse(input);
    promise(stays_inside(address.repository) && stays_inside(address.revision),
            "no name leaves the cache");
  });
  if (const auto request = HubRequest::parse(text)) {
    promise(stays_inside(request->address.repository) && stays_inside(request->address.revision) &&
                (request->path.empty() || stays_inside(request->path)),
            "no request leaves the cache");
  }
  if (const auto part = FilePart::parse(input, 100))
    promise(part->offset <= 100 && part->length <= 100 - part->offset, "a range lies in its file");
  unless_refused([&] { AllowList({text}).require(text); });
  promise(percent_decode(percent_encode(input)) == input, "text survives a URL");
  std::ignore = parse_time(text);
  std::ignore = aws_section(input, "default");
}

// As a coded chunk whose first two bytes give the plain length, and as a plain one.
void fuzz_codec(std::string_view input) {
  if (input.size() < 2) return;
  const std::size_t length = Decoder(input).get_fixed(2) + 1;
  std::optional<std::vector<char>> by_first;
  for (const codec::Kernels* kernels : codec::supported_kernels()) {
    codec::Compressor compressor(*kernels);
    std::vector<char> plain(length);
    if (!compressor.decompress(input.substr(2), plain)) plain.clear();
    promise(plain == by_first.value_or(plain), "all versions read the same");
    by_first = plain;

    const std::span<const char> result = compressor.compress(input);
    const std::vector<char> coded(result.begin(), result.end());
    std::vector<char> back(input.size());
    promise(
        coded.empty() || (compressor.decompress(coded, back) && std::ranges::equal(back, input)),
        "a chunk comes back");
  }
}

std::shared_ptr<BaseIndex> base_with(std::string_view content) {
  const MemoryFolder::Files files{
      {"model.safetensors", std::make_shared<const std::string>(content)}};
  return std::make_shared<BaseIndex>(as_base(std::make_shared<MemoryFolder>("base", 1, files)));
}

// As a delta, as its body alone, and as a base followed by its later version.
void fuzz_deltas(std::string_view input) {
  constexpr std::size_t kLength = 4096;
  std::mt19937 random(input.size());
  const std::string old = codec::samples::any(kLength, random);
  std::optional<std::string> by_first;
  for (const codec::Kernels* kernels : codec::supported_kernels()) {
    codec::Compressor compressor(*kernels);
    std::string chunk = old;
    if (!codec::DeltaCoder(*kernels).apply(input, chunk, compressor)) chunk.clear();
    promise(chunk == by_first.value_or(chunk), "all versions read the same");
    by_first = chunk;
  }

  Cursor cursor;
  const std::string path = "model.safetensors";
  std::string chunk(kLength, '\0');
  if (const auto preface = DeltaPreface::of(input, kLength)) {
    std::ignore = cursor.deltas.read_base(base_with(old), path, *preface, chunk);
    std::ignore = cursor.deltas.apply(*preface, chunk, cursor.compressor);
  }

  const auto base = base_with(input.substr(0, input.size() / 2));
  const std::string_view later = input.substr(input.size() / 2);
  const auto file = base_with(later)->open(path, BaseSpan::kSamePath);
  const auto delta = cursor.deltas.make(base, {path, *file, 0, later}, cursor.compressor, false);
  if (delta.empty()) return;
  const auto preface = DeltaPreface::of(delta, later.size());
  chunk.resize(later.size());
  promise(preface && cursor.deltas.read_base(base, path, *preface, chunk) &&
              cursor.deltas.apply(*preface, chunk, cursor.compressor) && chunk == later,
          "a chunk comes back");
}

// As the header of a file with 1,000 bytes of tensors.
void fuzz_safetensors(std::string_view input) {
  Encoder bytes;
  bytes.put_fixed(input.size(), 8);
  bytes.put_raw(input);
  bytes.put_raw(std::string(1000, 'x'));
  const auto file = base_with(bytes.take())->open("model.safetensors", BaseSpan::kSamePath);
  std::uint64_t end = 8 + input.size();
  for (const auto& [name, offset, length] :
       read_tensor_ranges(*file).value_or(std::vector<TensorRange>())) {
    promise(offset >= std::exchange(end, offset + length) && end <= file->size(),
            "tensors lie apart, inside the file");
  }
}

}  // namespace

const std::map<std::string, FuzzTarget, std::less<>>& fuzz_targets() {
  static const auto& kTargets =
      *new std::map<std::string, FuzzTarget, std::less<>>{{"messages", fuzz_messages},
                                                          {"manifests", fuzz_manifests},
                                                          {"staging", fuzz_staging},
                                                          {"hosts", fuzz_hosts},
                                                          {"sizes", fuzz_sizes},
                                                          {"specs", fuzz_specs},
                                                          {"status", fuzz_status},
                                                          {"sources", fuzz_sources},
                                                          {"codec", fuzz_codec},
                                                          {"deltas", fuzz_deltas},
                                                          {"safetensors", fuzz_safetensors}};
  return kTargets;
}

}  // namespace weightcast
