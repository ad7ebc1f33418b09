#include "wire/catalog_pages.h"

#include <algorithm>

#include "base/codec.h"
#include "base/fail.h"
#include "core/limits.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"

namespace weightcast {

std::vector<Message> pack_catalog(const Catalog& catalog) {
  constexpr std::size_t kPinsPageBytes = 1 << 20;
  std::vector<Message> messages;
  for (std::string& page : pack_entries(catalog.manifest.entries()))
    messages.emplace_back(msg::Entries{std::move(page)});
  const std::string rest = encode(catalog);
  for (std::size_t at = 0; at < rest.size(); at += kPinsPageBytes) {
    messages.emplace_back(
        msg::Pins{rest.substr(at, kPinsPageBytes), at + kPinsPageBytes >= rest.size()});
  }
  return messages;
}

std::optional<Catalog> CatalogReader::take(const Message& message) {
  if (const auto* entries = std::get_if<msg::Entries>(&message)) {
    unpack_entries(entries->page, [&](Entry entry) { manifest_.append(std::move(entry)); });
    return std::nullopt;
  }
  const auto* pins = std::get_if<msg::Pins>(&message);
  if (pins == nullptr || rest_.size() > 4 * limits::kAllPathBytes) fail_unexpected_message();
  rest_ += pins->page;
  if (!pins->last) return std::nullopt;

  auto catalog = decode<Catalog>(std::exchange(rest_, {}));
  catalog.manifest = std::exchange(manifest_, {});
  const std::size_t entries = catalog.manifest.size();
  if (catalog.replicas.empty() || catalog.hashes.size() != entries ||
      std::ranges::any_of(catalog.replicas,
                          [&](const Replica& r) { return r.pins.size() != entries; })) {
    fail_protocol("the list of an origin's files is damaged");
  }
  return catalog;
}

}  // namespace weightcast
