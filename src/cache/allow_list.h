#pragma once

#include <string>
#include <vector>

#include "origin/web/hub_address.h"
#include "origin/web/url.h"
#include "weightcast/error.h"

namespace weightcast {

struct NotAllowed : Failure {
  using Failure::Failure;
};

// The sources that an agent may fetch. A prefix is matched name by name, so hf://org does not admit
// hf://org2/model, nor https://host the site https://host.other. Immutable.
class AllowList {
 public:
  // With none, hf://. Throws Failure (usage).
  explicit AllowList(const std::vector<std::string>& prefixes);

  [[nodiscard]] bool admits(const HubAddress& address) const;
  [[nodiscard]] bool admits(const Url& url) const;
  // Throws NotAllowed, or Failure (usage) if it is no source.
  void require(const std::string& source) const;

 private:
  using Names = std::vector<std::string>;  // the scheme first

  [[nodiscard]] bool admits(const Names& names) const;

  std::vector<Names> prefixes_;
};

}  // namespace weightcast
