#include "base/checksums.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {
namespace {

// The C libraries take unsigned bytes, and ISA-L does not say that it only reads them.
unsigned char* as_unsigned(const char* bytes) {
  return static_cast<unsigned char*>(const_cast<void*>(static_cast<const void*>(bytes)));
}

void require_openssl(bool succeeded) {
  if (!succeeded) fail(ErrorCode::internal, "OpenSSL cannot hash", "check its configuration");
}

}  // namespace

void keep_openssl_past_exit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

Sha::Sha(Kind kind) {
  keep_openssl_past_exit();
  state_.reset(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const std::array methods{EVP_sha1(), EVP_sha256(), EVP_md5()};
  require_openssl(
      state_ &&
      EVP_DigestInit_ex(state_.get(), methods.at(static_cast<std::size_t>(kind)), nullptr) == 1);
}

void Sha::add(std::span<const char> bytes) {
  require_openssl(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha::finish() {
  std::string hash(EVP_MAX_MD_SIZE, '\0');
  unsigned size = 0;
  require_openssl(EVP_DigestFinal_ex(state_.get(), as_unsigned(hash.data()), &size) == 1);
  hash.resize(size);
  return to_hex(hash);
}

std::string sha256_hex(std::string_view bytes) {
  Sha sha(Sha::Kind::sha256);
  sha.add(bytes);
  return sha.finish();
}

std::string hmac_sha256(std::string_view key, std::string_view text) {
  keep_openssl_past_exit();
  std::string proof(32, '\0');
  require_openssl(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                       as_unsigned(std::span(text).data()), text.size(), as_unsigned(proof.data()),
                       nullptr) != nullptr);
  return proof;
}

std::uint32_t crc32c(std::span<const char> bytes, std::uint32_t so_far) {
  constexpr std::size_t kMostAtOnce = 1 << 30;
  while (!bytes.empty()) {
    const std::size_t size = std::min(bytes.size(), kMostAtOnce);
    so_far = ~crc32_iscsi(as_unsigned(bytes.data()), static_cast<int>(size), ~so_far);
    bytes = bytes.subspan(size);
  }
  return so_far;
}

std::string crc_text(std::uint32_t crc) { return fmt::format("{:08x}", crc); }

std::string to_base64(std::span<const char> bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(as_unsigned(text.data()), as_unsigned(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size() / 4 * 3, '\0');
  if (text.size() % 4 != 0 ||
      EVP_DecodeBlock(as_unsigned(bytes.data()), as_unsigned(std::span(text).data()),
                      static_cast<int>(text.size())) != std::ssize(bytes)) {
    return std::nullopt;
  }
  for (const std::string_view padding : {"=", "=="}) {
    if (text.ends_with(padding)) bytes.pop_back();
  }
  return bytes;
}

}  // namespace weightcast
