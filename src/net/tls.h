// TLS 1.3 through OpenSSL, with a shared key in place of certificates.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

struct bio_st;
struct ssl_st;

#include "base/pinned.h"

namespace weightcast {

// One end of one connection. It does not own the socket, and so can move with it from the loop to a
// thread that blocks. One thread at a time may use it.
//
// Calls that take a socket return as send() and recv() do, and pass `flags` on to them. Any call
// throws Failure (network) if the other end lacks the key, or a record has been changed.
class Tls : Pinned {
 public:
  enum class Role : std::uint8_t { client, server };

  // Far below the 2^24.5 records that RFC 8446 allows a key of AES-GCM.
  static constexpr std::uint64_t kRecordsPerKey = 1 << 22;

  Tls(Role role, std::string key, std::uint64_t records_per_key = kRecordsPerKey);
  ~Tls();

  // As far as what has been taken in allows. True when done. It may leave something unsent.
  bool shake_hands();
  ssize_t take_in(int socket, int flags);
  // Takes in as much as it needs.
  ssize_t receive(int socket, std::span<char> bytes, int flags);

  // Encrypts the first of `bytes`, and returns how many. Nothing may be unsent.
  std::size_t seal(std::span<const char> bytes);
  [[nodiscard]] bool has_unsent() const;
  ssize_t send_sealed(int socket, int flags);

 private:
  void require_wants_input(int status) const;

  std::string key_;
  std::uint64_t records_per_key_;
  std::uint64_t records_ = 0;  // under the present key
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::unique_ptr<bio_st, int (*)(bio_st*)> network_;  // our end of the pair that `ssl_` uses
};

}  // namespace weightcast
