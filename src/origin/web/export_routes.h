// The export routes of openFuyao weight-route controller, as a client uses them.
#pragma once

#include "origin/origin.h"
#include "origin/web/url.h"

namespace weightcast {

inline constexpr const char* kStatRoute = "/v1/exports/stat";
inline constexpr const char* kRawRoute = "/v1/exports/readat/raw";
inline constexpr const char* kBase64Route = "/v1/exports/readat";
inline constexpr const char* kHealthRoute = "/healthz";
// On a reply from kHealthRoute, the sign of a server that speaks our own protocol too.
inline constexpr const char* kProtocolHeader = "x-weightcast-protocol";

// These routes list nothing and know no versions, so the caller names the files.
class ExportOrigin final : public Origin {
 public:
  ExportOrigin(std::string name, Url server, std::string root)
      : Origin(std::move(name)), server_(std::move(server)), root_(std::move(root)) {}

  // Each is one try.
  [[nodiscard]] bool is_weightcast(const WaitLimits& wait) const;
  // Empty if there is no such file.
  [[nodiscard]] std::optional<std::uint64_t> size_of(const std::string& key,
                                                     const WaitLimits& wait) const;

  [[nodiscard]] std::size_t usual_streams() const override { return 8; }
  // The root, as one file.
  Catalog list(const Selection& selection, const WaitLimits& wait) override;
  std::unique_ptr<OriginReader> open() override;

 private:
  class Reader;

  Url server_;
  std::string root_;
};

}  // namespace weightcast
