#include "net/credentials.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/crypto.h>

#include <filesystem>

#include "base/checksums.h"
#include "base/fail.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestTokenFile = 4096;

std::string checked(std::string_view text, const std::string& origin) {
  std::string token(trim(to_plain_text(text)));
  if (token.empty()) {
    fail_at(ErrorCode::auth, origin, "the token is empty",
            "put a long random string there, the same for every member");
  }
  return token;
}

// Ranks that share a home all start at once. link() lets exactly one finished file take the name.
void create_token_file(const std::string& path) {
  std::error_code ignored;
  std::filesystem::create_directories(parent_of(path), ignored);
  const std::string draft = fmt::format("{}.{:016x}", path, random_number());
  const std::string text = fresh_token() + "\n";
  const Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool created = file && ::write(file.get(), text.data(), text.size()) == std::ssize(text) &&
                       ::fsync(file.get()) == 0 &&
                       (::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int number = errno;
  ::unlink(draft.c_str());
  if (!created) {
    fail_at(ErrorCode::auth, path, "cannot create the token: " + system_reason(number),
            "set WEIGHTCAST_TOKEN to the same secret on every member, or pass --token-file");
  }
}

std::string describe(Versions versions) {
  if (versions.highest == 1) return "1 (release 0.1.0)";
  if (versions.highest == versions.lowest) return std::to_string(versions.lowest);
  return fmt::format("{} to {}", versions.lowest, versions.highest);
}

std::string read_token_file(const std::string& path) {
  return checked(read_small_file(path, kLongestTokenFile, ErrorCode::auth, "the token"), path);
}

}  // namespace

Greeting Credentials::greeting() const {
  return {.versions = versions,
          .authenticates = token.has_value(),
          .encrypts = tls,
          .job = job,
          .challenge = random_bytes(Greeting::kChallengeBytes)};
}

std::optional<Error> Credentials::objection_to(const Greeting& theirs) const {
  if (version_for(theirs) < std::max(versions.lowest, theirs.versions.lowest)) {
    return make_error(ErrorCode::protocol,
                      fmt::format("the other side speaks protocol version {}, and this one {}",
                                  describe(theirs.versions), describe(versions)),
                      "run the same release of weightcast on every member");
  }
  const bool among_members = theirs.job != Greeting::kAnyJob && job != Greeting::kAnyJob;
  if (among_members && theirs.job != job) {
    return make_error(ErrorCode::network, "the other side belongs to another job",
                      "start every member in the same way, and give each job a port of its own");
  }
  if (theirs.authenticates != token.has_value()) {
    return make_error(ErrorCode::auth, "one side asks for a token and the other has --no-auth",
                      tls ? "--tls needs the token, so start the other side without --no-auth"
                          : "pass --no-auth to every member or to none");
  }
  // Elsewhere it is enough that one side asks. In a group, the links between the others would be
  // open.
  if ((among_members && theirs.encrypts != tls) || (theirs.encrypts && !token)) {
    return make_error(ErrorCode::auth, "one side has --tls and the other has not",
                      "pass --tls to every member or to none");
  }
  return std::nullopt;
}

std::string Credentials::prove(Side side, std::string_view transcript) const {
  const std::string label = side == Side::caller ? "caller" : "listener";
  return token ? hmac_sha256(*token, label + std::string(transcript))
               : std::string(kProofBytes, '\0');
}

bool Credentials::accepts(Side side, std::string_view transcript, std::string_view proof) const {
  return proof.size() == kProofBytes &&
         CRYPTO_memcmp(prove(side, transcript).data(), proof.data(), kProofBytes) == 0;
}

std::string Credentials::tls_key(std::string_view transcript) const {
  return hmac_sha256(token.value_or(""), "tls" + std::string(transcript));
}

void check_access_flags(bool no_auth, bool tls) {
  if (no_auth && tls)
    fail(ErrorCode::usage, "--tls is keyed from the token, so it does not go with --no-auth",
         "leave one of them out");
}

Error wrong_token_error() {
  return make_error(ErrorCode::auth, "the token is not the same on both sides",
                    "set WEIGHTCAST_TOKEN to one secret on every member, or copy "
                    "~/.config/weightcast/token to every host");
}

std::string fresh_token() { return to_hex(random_bytes(32)); }

std::string load_token(const std::string& token, const std::string& token_file) {
  if (!token.empty()) return token;
  if (!token_file.empty()) return read_token_file(token_file);
  if (const auto variable = environment_variable("WEIGHTCAST_TOKEN")) {
    return checked(*variable, "WEIGHTCAST_TOKEN");
  }
  const auto home = environment_variable("HOME");
  if (!home) {
    fail(ErrorCode::auth, "there is no token, and no HOME to keep one in",
         "set WEIGHTCAST_TOKEN to the same secret on every member, or pass --token-file");
  }
  const std::string path = join_path(*home, ".config/weightcast/token");
  if (::access(path.c_str(), F_OK) != 0) create_token_file(path);
  return read_token_file(path);
}

}  // namespace weightcast
