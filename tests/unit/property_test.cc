// RapidCheck prints the seed of a failure. RC_PARAMS="seed=N" replays it.
#include <rapidcheck.h>

#include <map>

#include "base/codec.h"
#include "base/strings.h"
#include "core/layout.h"
#include "store/encoding.h"
#include "support.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"
#include "wire/opening.h"

namespace weightcast {
namespace {

void check(const std::function<void()>& property) {
  EXPECT_TRUE(rc::check([&] { property(); }));
}

std::size_t below(std::size_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, bound));
}

std::string any_bytes() { return *rc::gen::container<std::string>(rc::gen::arbitrary<char>()); }

// From few names, so that paths often meet, and often try something.
std::string awkward_path() {
  static constexpr std::array kNames{"a", "a", "b", "a.b", "\xff\n", "..", "..", ".", ""};
  std::string path = kNames.at(below(kNames.size()));
  for (std::size_t more = below(3); more > 0; --more)
    (path += '/') += kNames.at(below(kNames.size()));
  return path;
}

// What survives of a few hundred careless entries.
Manifest any_manifest() {
  std::vector<Entry> entries(below(300));
  for (Entry& entry : entries) {
    entry.path = awkward_path();
    entry.kind = static_cast<EntryKind>(below(3));
    entry.owner = static_cast<Rank>(below(3));
    entry.attributes = {static_cast<std::uint32_t>(below(01000)),
                        *rc::gen::arbitrary<std::int64_t>()};
    if (entry.kind == EntryKind::file) entry.size = below(20'000);
    entry.hole_bytes = below(2) * below(entry.size + 1);
    if (entry.kind == EntryKind::link) entry.target = awkward_path();
  }
  std::ranges::stable_sort(entries, path_less, &Entry::path);
  Manifest manifest;
  for (const Entry& entry : entries) {
    try {
      manifest.append(entry);
    } catch (const Failure& failure) {
      RC_ASSERT(failure.error().code == ErrorCode::protocol);
    }
  }
  return manifest;
}

// Resolves a path as the kernel would, and says whether that ever steps above the root.
bool escapes(const Manifest& manifest, const std::string& path) {
  std::string at;
  std::deque<std::string_view> rest;
  const auto walk_next = [&](std::string_view text) {
    const auto names = split(text, '/');
    rest.insert(rest.begin(), names.begin(), names.end());
    return text.starts_with('/');
  };
  if (walk_next(path)) return true;
  for (int steps = 0; !rest.empty() && steps < 200; ++steps) {
    const std::string_view name = rest.front();
    rest.pop_front();
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      if (at.empty()) return true;
      at = std::string(parent_of(at));
    } else if (const auto id = manifest.find(join_path(at, name));
               id && manifest[*id].kind == EntryKind::link) {
      if (walk_next(manifest[*id].target)) return true;
    } else {
      at = join_path(at, name);
    }
  }
  return false;
}

TEST(ManifestProperty, NothingThatItAcceptsLeavesTheTree) {
  check([] {
    const Manifest manifest = any_manifest();
    for (const Entry& entry : manifest.entries()) {
      RC_ASSERT(!escapes(manifest, entry.path));
      if (parent_of(entry.path).empty()) continue;
      const auto parent = manifest.find(parent_of(entry.path));
      RC_ASSERT((parent && manifest[*parent].kind == EntryKind::directory));
    }
  });
}

TEST(ManifestProperty, ItSurvivesItsPages) {
  check([] {
    const Manifest manifest = any_manifest();
    Manifest copy;
    for (const std::string& page : pack_entries(manifest.entries())) {
      unpack_entries(page, [&](Entry entry) { copy.append(std::move(entry)); });
    }
    RC_ASSERT((copy.entries() == manifest.entries()));
  });
}

TEST(ManifestProperty, ChunksCoverEveryFileExactly) {
  check([] {
    const Layout layout(any_manifest(), {4096, 4096});
    std::map<EntryId, std::uint64_t> covered;
    for (ChunkId chunk = 0; chunk < layout.chunk_count(); ++chunk) {
      const Extent extent = layout.extent(chunk);
      RC_ASSERT((extent.offset == covered[extent.entry] && extent.length > 0));
      covered[extent.entry] += extent.length;
    }
    for (EntryId id = 0; id < layout.manifest().size(); ++id) {
      RC_ASSERT(covered[id] == layout.manifest()[id].size);
    }
  });
}

std::string any_frame() {
  const Error error{.code = ErrorCode::source, .path = any_bytes()};
  const std::vector<Message> messages{
      msg::Join{.rank = 3,
                .peer = {.host = any_bytes(), .contact = {.addresses = {{.ip = "::1"}}}}},
      msg::Begin{.terms = {.include = {any_bytes()}}, .source = SourceFacts{.path = any_bytes()}},
      msg::Reroute{.routes = {{1, {2, 3}}}},
      msg::Update{.heartbeat = {.in = {{.peer = 4, .on_disk = Seconds(0.5)}}}},
      msg::Outcome{
          {.nodes = {{.shares_with = 2, .changes = {{.path = any_bytes()}}, .error = error}}}},
      msg::Digests{.chunks = {{0, 1}}, .digests = {{1, 2}}},
      msg::Sealed{}};
  return *make_frame(*rc::gen::arbitrary<TransferId>(), messages[below(messages.size())]);
}

Envelope decode_frame(std::string_view frame) {
  const std::size_t length = decode_frame_length(frame.substr(0, kFrameHeaderBytes), 1 << 20);
  return decode_envelope(frame.substr(kFrameHeaderBytes, length)).value_or(Envelope{});
}

TEST(DecoderProperty, ItUndoesTheEncoder) {
  check([] {
    const std::string frame = any_frame();
    const Envelope envelope = decode_frame(frame);
    RC_ASSERT(*make_frame(envelope.transfer, envelope.message) == frame);
  });
}

TEST(DecoderProperty, ItNoticesAnyFlippedBit) {
  check([] {
    std::string frame = any_frame();
    char& byte = frame[below(frame.size())];
    byte = static_cast<char>(static_cast<unsigned char>(byte) ^ (1U << below(8)));
    RC_ASSERT_THROWS_AS(decode_frame(frame), Failure);
  });
}

// A peer can send any body with a correct hash.
TEST(DecoderProperty, AnyBytesGiveAValueOrAProtocolError) {
  check([] {
    const std::string frame = any_frame();
    std::string body = frame.substr(kFrameHeaderBytes, frame.size() - kFrameHeaderBytes - 8);
    body.replace(below(body.size()), below(4), any_bytes().substr(0, below(6)));
    Encoder hashed;
    hashed.put_raw(body);
    hashed.put_fixed(stable_hash(body), 8);
    const std::string rest = hashed.take();
    const std::vector<std::function<void()>> decoders{
        [&] { decode_envelope(rest); }, [&] { decode_envelope(rest, 1); },
        [&] { unpack_entries(body, [](const Entry&) {}); }, [&] { Greeting::decode(body); },
        [&] { Introduction::decode(body); }};
    for (const auto& decoder : decoders) {
      try {
        decoder();
      } catch (const Failure& failure) {
        RC_ASSERT(failure.error().code == ErrorCode::protocol);
      }
    }
  });
}

TEST(SparseProperty, DecodingUndoesEncoding) {
  check([] {
    std::vector<char> plain(1 + below(70'000));
    for (std::size_t spots = below(12); spots > 0; --spots) plain[below(plain.size())] = 'x';
    std::vector<char> bytes = plain;
    ChunkHeader header;
    codec::Compressor compressor;
    encode_chunk({bytes}, true, below(2) == 0 ? &compressor : nullptr, header);
    RC_ASSERT(header.length <= plain.size());
    bytes.resize(header.length);

    std::vector<char> buffer(plain.size(), '?');
    const auto decoded = decode_chunk(header.encoding, bytes, true, compressor, buffer);
    RC_ASSERT(decoded.has_value());
    std::vector<char> result(plain.size());
    std::ranges::copy(decoded.value_or(std::span<const char>()), result.begin());
    RC_ASSERT((result == plain));
  });
}

}  // namespace
}  // namespace weightcast
