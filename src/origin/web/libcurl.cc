#include "origin/web/libcurl.h"

#include "base/checksums.h"
#include "base/fail.h"

namespace weightcast {

Library::Symbol Libcurl::find(const char* name) {
  static const Library& kLibrary =
      *new Library({.title = "libcurl",
                    .files = {"libcurl.so.4", "libcurl-gnutls.so.4"},
                    .variable = "WEIGHTCAST_LIBCURL",
                    .remedy = "install it (libcurl4 on Debian and Ubuntu)",
                    .code = ErrorCode::source,
                    .landmark = "curl_multi_poll"});
  return kLibrary.find(name);
}

const Libcurl& Libcurl::get() {
  static const Libcurl kLoaded = [] {
    keep_openssl_past_exit();
    const decltype(&::curl_global_init) global_init = find("curl_global_init");
    if (global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
      fail(ErrorCode::source, "libcurl does not start",
           "check the limits on memory and open files");
    return Libcurl();
  }();
  return kLoaded;
}

}  // namespace weightcast
