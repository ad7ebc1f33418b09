#include "wire/opening.h"

#include "base/codec.h"

namespace weightcast {
namespace {

// The first byte is not ASCII, so this starts no HTTP request, and no TLS record either.
constexpr std::string_view kMagic = "\x89WCAST\r\n";
constexpr std::uint64_t kAuthenticates = 1;
constexpr std::uint64_t kEncrypts = 2;

}  // namespace

std::string Greeting::encode() const {
  Encoder encoder;
  encoder.put_raw(kMagic);
  encoder.put_fixed(versions.lowest, 2);
  encoder.put_fixed((authenticates ? kAuthenticates : 0) | (encrypts ? kEncrypts : 0), 2);
  encoder.put_fixed(job, 8);
  encoder.put_raw(challenge);
  encoder.put_fixed(versions.highest, 2);
  std::string bytes = encoder.take();
  bytes.resize(kBytes);
  return bytes;
}

std::optional<Greeting> Greeting::decode(std::string_view bytes) {
  if (bytes.size() != kBytes || !bytes.starts_with(kMagic)) return std::nullopt;
  Decoder decoder(bytes.substr(kMagic.size()));
  Greeting greeting;
  auto& [lowest, highest] = greeting.versions;
  lowest = static_cast<std::uint16_t>(decoder.get_fixed(2));
  const std::uint64_t flags = decoder.get_fixed(2);
  greeting.authenticates = (flags & kAuthenticates) != 0;
  greeting.encrypts = (flags & kEncrypts) != 0;
  greeting.job = decoder.get_fixed(8);
  greeting.challenge = decoder.get_raw(kChallengeBytes);
  highest = std::max(lowest, static_cast<std::uint16_t>(decoder.get_fixed(2)));
  return greeting;
}

bool Greeting::may_start_with(char byte) { return byte == kMagic.front(); }

std::string Introduction::encode() const {
  Encoder encoder;
  encoder.put_fixed(static_cast<std::uint64_t>(purpose), 1);
  encoder.put_fixed(from, 4);
  encoder.put_fixed(to, 4);
  encoder.put_fixed(group, 8);
  encoder.put_fixed(transfer, 8);
  encoder.put_fixed(link, 8);
  return encoder.take();
}

std::optional<Introduction> Introduction::decode(std::string_view bytes) {
  if (bytes.size() != kBytes) return std::nullopt;
  Decoder decoder(bytes);
  const std::uint64_t purpose = decoder.get_fixed(1);
  if (purpose > static_cast<std::uint64_t>(Purpose::last)) return std::nullopt;
  return Introduction{.purpose = static_cast<Purpose>(purpose),
                      .from = static_cast<Rank>(decoder.get_fixed(4)),
                      .to = static_cast<Rank>(decoder.get_fixed(4)),
                      .group = decoder.get_fixed(8),
                      .transfer = decoder.get_fixed(8),
                      .link = decoder.get_fixed(8)};
}

}  // namespace weightcast
