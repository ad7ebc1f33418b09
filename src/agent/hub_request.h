// What a client of the Hugging Face Hub asks for.
#pragma once

#include <cstdint>
#include <optional>

#include "origin/web/hub_address.h"

namespace weightcast {

struct HubRequest {
  enum class Kind : std::uint8_t {
    file,      // /[TYPE/]REPO/resolve/REVISION/PATH
    revision,  // /api/TYPE/REPO[/revision/REVISION]
    tree,      // /api/TYPE/REPO/tree/REVISION[/PATH]
    other,     // anything else below /api/TYPE/REPO
  };

  // `target` is a URL's path, still encoded. Empty if it names no repository, or has a name that
  // could lead out of one.
  static std::optional<HubRequest> parse(const std::string& target);

  Kind kind = Kind::other;
  HubAddress address;  // with no path
  std::string path;
};

// A part of a file, as a Range header names it.
struct FilePart {
  // Empty if the header asks for no single range, and so for the whole. The length is 0 if the
  // range lies past the end.
  static std::optional<FilePart> parse(std::string_view header, std::uint64_t size);

  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

}  // namespace weightcast
