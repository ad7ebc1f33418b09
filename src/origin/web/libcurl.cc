#include "origin/web/libcurl.h"

#include "base/checksums.h"
#include "base/fail.h"
#include "base/library.h"

namespace weightcast {
namespace {

Libcurl load_libcurl() {
  keep_openssl_past_exit();
  const Library library({.title = "libcurl",
                         .files = {"libcurl.so.4", "libcurl-gnutls.so.4"},
                         .variable = "WEIGHTCAST_LIBCURL",
                         .remedy = "install it (libcurl4 on Debian and Ubuntu)",
                         .code = ErrorCode::source,
                         .landmark = "curl_multi_poll"});
  Libcurl loaded;
  library.find(loaded.easy_cleanup, "curl_easy_cleanup");
  library.find(loaded.easy_getinfo, "curl_easy_getinfo");
  library.find(loaded.easy_init, "curl_easy_init");
  library.find(loaded.easy_reset, "curl_easy_reset");
  library.find(loaded.easy_setopt, "curl_easy_setopt");
  library.find(loaded.easy_strerror, "curl_easy_strerror");
  library.find(loaded.easy_unescape, "curl_easy_unescape");
  library.find(loaded.free, "curl_free");
  library.find(loaded.getdate, "curl_getdate");
  library.find(loaded.multi_add_handle, "curl_multi_add_handle");
  library.find(loaded.multi_cleanup, "curl_multi_cleanup");
  library.find(loaded.multi_info_read, "curl_multi_info_read");
  library.find(loaded.multi_init, "curl_multi_init");
  library.find(loaded.multi_perform, "curl_multi_perform");
  library.find(loaded.multi_poll, "curl_multi_poll");
  library.find(loaded.multi_remove_handle, "curl_multi_remove_handle");
  library.find(loaded.slist_append, "curl_slist_append");
  library.find(loaded.slist_free_all, "curl_slist_free_all");
  library.find(loaded.url, "curl_url");
  library.find(loaded.url_cleanup, "curl_url_cleanup");
  library.find(loaded.url_get, "curl_url_get");
  library.find(loaded.url_set, "curl_url_set");
  library.find(loaded.version_info, "curl_version_info");
  decltype(&::curl_global_init) global_init = nullptr;
  library.find(global_init, "curl_global_init");
  if (global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
    fail(ErrorCode::source, "libcurl does not start", "check the limits on memory and open files");
  return loaded;
}

}  // namespace

const Libcurl& Libcurl::get() {
  static const Libcurl kLoaded = load_libcurl();
  return kLoaded;
}

}  // namespace weightcast
