// A Catalog as messages: the Entries of its manifest, then Pins, of which the last says so.
#pragma once

#include <optional>
#include <vector>

#include "core/catalog.h"
#include "wire/messages.h"
#include "wire/protobuf.h"

namespace weightcast {

// The manifest travels by itself.
template <>
struct Fields<Catalog> {
  static auto of(auto& c) {
    return std::tie(c.replicas, c.hashes, c.revision, c.single_file, c.has_modes, c.root,
                    c.reached);
  }
};

std::vector<Message> pack_catalog(const Catalog& catalog, std::uint16_t version = kProtocolVersion);

class CatalogReader {
 public:
  // Returns the catalog with its last page. Throws Failure (protocol or limit).
  std::optional<Catalog> take(const Message& message, std::uint16_t version = kProtocolVersion);

 private:
  Manifest manifest_;
  std::string rest_;
};

}  // namespace weightcast
