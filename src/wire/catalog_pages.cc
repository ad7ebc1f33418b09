#include "wire/catalog_pages.h"

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "core/limits.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"
#include "wire/protobuf.h"
#include "wire/v1.h"

namespace weightcast {
namespace {

bool pin_fits(const Pin& pin, const Entry& entry) {
  const bool stays_below_root =
      pin.key.find('\0') == std::string::npos && std::ranges::count(split(pin.key, '/'), "..") == 0;
  return stays_below_root &&
         (pin.access != Pin::Access::literal || pin.version.size() == entry.size);
}

}  // namespace

std::vector<Message> pack_catalog(const Catalog& catalog, std::uint16_t version) {
  constexpr std::size_t kPinsPageBytes = 1 << 20;
  std::vector<Message> messages;
  for (std::string& page : pack_entries(catalog.manifest.entries()))
    messages.emplace_back(msg::Entries{std::move(page)});
  const std::string rest = version == v1::kVersion ? v1::encode(catalog) : encode(catalog);
  for (std::size_t at = 0; at < rest.size(); at += kPinsPageBytes) {
    messages.emplace_back(
        msg::Pins{rest.substr(at, kPinsPageBytes), at + kPinsPageBytes >= rest.size()});
  }
  return messages;
}

std::optional<Catalog> CatalogReader::take(const Message& message, std::uint16_t version) {
  if (const auto* entries = std::get_if<msg::Entries>(&message)) {
    unpack_entries(entries->page, [&](Entry entry) { manifest_.append(std::move(entry)); });
    return std::nullopt;
  }
  const auto* pins = std::get_if<msg::Pins>(&message);
  if (pins == nullptr || rest_.size() > 4 * limits::kAllPathBytes) fail_unexpected_message();
  rest_ += pins->page;
  if (!pins->last) return std::nullopt;

  Catalog catalog;
  if (version == v1::kVersion) {
    v1::decode(std::exchange(rest_, {}), catalog);
  } else {
    catalog = decode<Catalog>(std::exchange(rest_, {}));
  }
  catalog.manifest = std::exchange(manifest_, {});
  if (catalog.replicas.empty() || catalog.hashes.size() != catalog.manifest.size() ||
      !std::ranges::all_of(catalog.replicas, [&](const Replica& replica) {
        return std::ranges::equal(replica.pins, catalog.manifest.entries(), pin_fits);
      })) {
    fail_protocol("the list of an origin's files is damaged");
  }
  return catalog;
}

}  // namespace weightcast
