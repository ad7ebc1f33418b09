#include "origin/web/hub_cache.h"

#include <fmt/core.h>

#include <map>

#include "base/strings.h"
#include "origin/flat_listing.h"

namespace weightcast {

Catalog as_hub_cache(const Catalog& catalog, const HubAddress& address, const std::string& origin) {
  std::vector<ListedFile> files;
  std::map<std::string, EntryId> blobs;
  for (EntryId id = 0; id < catalog.manifest.size(); ++id) {
    const Entry& entry = catalog.manifest[id];
    if (entry.kind != EntryKind::file) continue;
    const std::string blob = "blobs/" + catalog.hashes[id].hex;
    if (blobs.emplace(blob, id).second)
      files.push_back(
          {blob, catalog.replicas.front().pins[id], entry.attributes.mtime_ns, catalog.hashes[id]});
    std::string up = "../";
    for (std::size_t depth = split(entry.path, '/').size(); depth > 0; --depth) up += "../";
    files.push_back({.path = fmt::format("snapshots/{}/{}", catalog.revision, entry.path),
                     .mtime_ns = entry.attributes.mtime_ns,
                     .target = up + blob});
  }
  if (address.revision != catalog.revision && !files.empty()) {
    files.push_back({.path = "refs/" + address.revision,
                     .pin = {.version = catalog.revision,
                             .size = catalog.revision.size(),
                             .access = Pin::Access::literal}});
  }
  Catalog cache = catalog_of(std::move(files), {}, origin);
  cache.revision = catalog.revision;
  cache.replicas.resize(catalog.replicas.size(), cache.replicas.front());
  for (std::size_t i = 0; i < catalog.replicas.size(); ++i) {
    cache.replicas[i].source = catalog.replicas[i].source;
    for (const auto& [blob, id] : blobs)
      cache.replicas[i].pins[cache.manifest.find(blob).value_or(0)] = catalog.replicas[i].pins[id];
  }
  return cache;
}

}  // namespace weightcast
