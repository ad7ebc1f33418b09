// The shared token, and proofs of knowing it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "wire/opening.h"

namespace weightcast {

struct Credentials {
  std::optional<std::string> token;  // empty under --no-auth
  std::uint64_t job = 0;
  bool tls = false;
  Versions versions = kMemberVersions;

  // With a fresh challenge.
  [[nodiscard]] Greeting greeting() const;
  // Why a peer that sent `theirs` cannot be talked to, if so.
  [[nodiscard]] std::optional<Error> objection_to(const Greeting& theirs) const;

  // Unless there is an objection.
  [[nodiscard]] std::uint16_t version_for(const Greeting& theirs) const {
    return std::min(versions.highest, theirs.versions.highest);
  }

  // HMAC-SHA-256 of everything said so far. The side is part of it, so a proof cannot be reflected.
  enum class Side : std::uint8_t { caller, listener };
  [[nodiscard]] std::string prove(Side side, std::string_view transcript) const;
  [[nodiscard]] bool accepts(Side side, std::string_view transcript, std::string_view proof) const;
  // For the one connection that has said `transcript`.
  [[nodiscard]] std::string tls_key(std::string_view transcript) const;
};

// Throws Failure (usage) if both are set.
void check_access_flags(bool no_auth, bool tls);

Error wrong_token_error();

std::string fresh_token();
// `token` unless empty; else from `token_file`, WEIGHTCAST_TOKEN, or ~/.config/weightcast/token,
// which is created on first use. Throws Failure (auth).
std::string load_token(const std::string& token, const std::string& token_file);

}  // namespace weightcast
