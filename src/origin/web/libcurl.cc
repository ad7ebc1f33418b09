#include "origin/web/libcurl.h"

#include "base/checksums.h"
#include "base/fail.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr const char* kLibcurlVariable = "WEIGHTCAST_LIBCURL";

}  // namespace

Library::Symbol Libcurl::find(const char* name) {
  static const Library& kLibrary =
      *new Library({.title = "libcurl",
                    .files = {"libcurl.so.4", "libcurl-gnutls.so.4"},
                    .variable = kLibcurlVariable,
                    .remedy = "install it (libcurl4 on Debian and Ubuntu)",
                    .code = ErrorCode::source});
  return kLibrary.find(name);
}

bool Libcurl::is_chosen() { return environment_variable(kLibcurlVariable).has_value(); }

const Libcurl& Libcurl::get() {
  static const Libcurl kLoaded = [] {
    keep_openssl_past_exit();
    const Libcurl loaded;
    if (loaded.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
      fail(ErrorCode::source, "libcurl does not start",
           "check the limits on memory and open files");
    return loaded;
  }();
  return kLoaded;
}

}  // namespace weightcast
