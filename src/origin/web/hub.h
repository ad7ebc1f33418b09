// The Hugging Face Hub.
#pragma once

#include "origin/origin.h"

namespace weightcast {

struct HubAddress {
  bool dataset = false;
  std::string repository;  // ORG/NAME, or just NAME
  std::string revision = "main";

  // What follows "hf://". Throws Failure (usage).
  static HubAddress parse(std::string_view text);

  // Its folder in `cache`, or in this user's own cache if that is empty. Throws Failure
  // (destination).
  [[nodiscard]] std::string folder_in(const std::string& cache) const;
};

std::shared_ptr<Origin> make_hub_origin(std::string name, HubAddress address);

}  // namespace weightcast
