#include "net/tls.h"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/checksums.h"
#include "base/fail.h"

namespace weightcast {
namespace {

constexpr std::string_view kKeyName = "weightcast";
constexpr std::size_t kTlsRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
constexpr std::size_t kRecordsAtOnce = 7;  // each buffer stays below malloc's threshold for mmap
// With room for the records' headers and tags, and for a change of key.
constexpr std::size_t kSealedBytes = (kRecordsAtOnce * kTlsRecordBytes) + 1024;

[[noreturn]] void fail_tls() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  fail(ErrorCode::network,
       fmt::format("TLS failed: {}", reason == nullptr ? "the connection was closed" : reason), "");
}

unsigned copy_key(SSL* ssl, unsigned char* key, unsigned room) {
  const auto& ours = *static_cast<const std::string*>(SSL_get_app_data(ssl));
  if (ours.size() > room) return 0;
  std::ranges::copy(ours, key);
  return static_cast<unsigned>(ours.size());
}

unsigned offer_key(SSL* ssl, const char* /*hint*/, char* name, unsigned room_for_name,
                   unsigned char* key, unsigned room) {
  if (kKeyName.size() >= room_for_name) return 0;
  *std::ranges::copy(kKeyName, name).out = '\0';
  return copy_key(ssl, key, room);
}

unsigned find_key(SSL* ssl, const char* /*name*/, unsigned char* key, unsigned room) {
  return copy_key(ssl, key, room);
}

// OpenSSL's default joins the shared key with a fresh Diffie-Hellman exchange, so a token that
// leaks later does not open what was recorded earlier.
SSL_CTX* make_tls_context() {
  keep_openssl_past_exit();
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1)
    fail_tls();
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_psk_client_callback(context, offer_key);
  SSL_CTX_set_psk_server_callback(context, find_key);
  return context;
}

SSL* new_tls_session() {
  static SSL_CTX* const kContext = make_tls_context();  // never freed: threads may outlive main()
  return SSL_new(kContext);
}

}  // namespace

Tls::Tls(Role role, std::string key, std::uint64_t records_per_key)
    : key_(std::move(key)),
      records_per_key_(records_per_key),
      ssl_(new_tls_session(), SSL_free),
      network_(nullptr, BIO_free) {
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  if (!ssl_ || BIO_new_bio_pair(&inner, kSealedBytes, &outer, kSealedBytes) != 1) fail_tls();
  network_.reset(outer);
  SSL_set_bio(ssl_.get(), inner, inner);
  SSL_set_app_data(ssl_.get(), &key_);
  role == Role::client ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
}

Tls::~Tls() = default;

void Tls::require_wants_input(int status) const {
  if (SSL_get_error(ssl_.get(), status) != SSL_ERROR_WANT_READ) fail_tls();
}

bool Tls::shake_hands() {
  ERR_clear_error();
  if (const int status = SSL_do_handshake(ssl_.get()); status != 1) {
    require_wants_input(status);
    return false;
  }
  // A server may pass over the key, and show any certificate instead.
  if (SSL_session_reused(ssl_.get()) != 1)
    fail(ErrorCode::network, "TLS failed: the other side did not use the token's key", "");
  return true;
}

ssize_t Tls::take_in(int socket, int flags) {
  char* room = nullptr;
  const int size = BIO_nwrite0(network_.get(), &room);
  if (size <= 0) fail_tls();
  const ssize_t got = ::recv(socket, room, static_cast<std::size_t>(size), flags);
  if (got > 0) BIO_nwrite(network_.get(), &room, static_cast<int>(got));
  return got;
}

ssize_t Tls::receive(int socket, std::span<char> bytes, int flags) {
  while (true) {
    std::size_t got = 0;
    ERR_clear_error();
    const int status = SSL_read_ex(ssl_.get(), bytes.data(), bytes.size(), &got);
    if (status == 1) return static_cast<ssize_t>(got);
    require_wants_input(status);
    if (const ssize_t taken = take_in(socket, flags); taken <= 0) return taken;
  }
}

std::size_t Tls::seal(std::span<const char> bytes) {
  const std::size_t size = std::min(bytes.size(), kRecordsAtOnce * kTlsRecordBytes);
  if (size == 0) return 0;
  ERR_clear_error();
  if (records_ >= records_per_key_) {
    if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) fail_tls();
    records_ = 0;
  }
  records_ += (size + kTlsRecordBytes - 1) / kTlsRecordBytes;
  std::size_t taken = 0;
  if (SSL_write_ex(ssl_.get(), bytes.data(), size, &taken) != 1) fail_tls();
  return taken;
}

bool Tls::has_unsent() const { return BIO_ctrl_pending(network_.get()) > 0; }

ssize_t Tls::send_sealed(int socket, int flags) {
  char* sealed = nullptr;
  const int size = BIO_nread0(network_.get(), &sealed);
  if (size <= 0) return 0;
  const ssize_t sent = ::send(socket, sealed, static_cast<std::size_t>(size), flags);
  if (sent > 0) BIO_nread(network_.get(), &sealed, static_cast<int>(sent));
  return sent;
}

}  // namespace weightcast
