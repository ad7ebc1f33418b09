// The hashes and encodings that other people's formats use. Our own is in base/digest.h.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace weightcast {

// Call before using OpenSSL, or a library that does. Left alone, it frees its tables at the exit,
// under any thread that outlives main().
void keep_openssl_past_exit();

class Sha {
 public:
  enum class Kind : std::uint8_t { sha1, sha256, md5 };

  explicit Sha(Kind kind);
  void add(std::span<const char> bytes);
  // Once. In lower-case hexadecimal.
  std::string finish();

 private:
  std::shared_ptr<evp_md_ctx_st> state_;
};

std::string sha256_hex(std::string_view bytes);
// Raw bytes.
std::string hmac_sha256(std::string_view key, std::string_view text);

// Castagnoli's. `so_far` is that of the bytes before these.
std::uint32_t crc32c(std::span<const char> bytes, std::uint32_t so_far = 0);
// Eight lower-case hexadecimal digits.
std::string crc_text(std::uint32_t crc);

std::string to_base64(std::span<const char> bytes);
std::optional<std::string> from_base64(std::string_view text);

}  // namespace weightcast
