// libcurl, loaded on first use. It brings some thirty other libraries with it, and linking those
// would be most of the time that a member needs to start. A build that has to carry its libraries
// links it all the same, by WEIGHTCAST_LINK_CURL.
#pragma once

#include <curl/curl.h>

#include "base/library.h"

namespace weightcast {

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#ifdef WEIGHTCAST_LINK_CURL
#define WEIGHTCAST_CURL_FUNCTION(name) \
  decltype(&::curl_##name) name = is_chosen() ? decltype(name)(find("curl_" #name)) : &::curl_##name
#else
#define WEIGHTCAST_CURL_FUNCTION(name) decltype(&::curl_##name) name = find("curl_" #name)
#endif
// NOLINTEND(bugprone-macro-parentheses)

struct Libcurl {
  // Throws Failure (source). Thread-safe.
  static const Libcurl& get();
  static Library::Symbol find(const char* name);
  // Whether the user has named a file to load, which is then used in place of a linked one.
  static bool is_chosen();

  WEIGHTCAST_CURL_FUNCTION(easy_cleanup);
  WEIGHTCAST_CURL_FUNCTION(easy_getinfo);
  WEIGHTCAST_CURL_FUNCTION(easy_init);
  WEIGHTCAST_CURL_FUNCTION(easy_reset);
  WEIGHTCAST_CURL_FUNCTION(easy_setopt);
  WEIGHTCAST_CURL_FUNCTION(easy_strerror);
  WEIGHTCAST_CURL_FUNCTION(easy_unescape);
  WEIGHTCAST_CURL_FUNCTION(free);
  WEIGHTCAST_CURL_FUNCTION(getdate);
  WEIGHTCAST_CURL_FUNCTION(global_init);
  WEIGHTCAST_CURL_FUNCTION(multi_add_handle);
  WEIGHTCAST_CURL_FUNCTION(multi_cleanup);
  WEIGHTCAST_CURL_FUNCTION(multi_info_read);
  WEIGHTCAST_CURL_FUNCTION(multi_init);
  WEIGHTCAST_CURL_FUNCTION(multi_perform);
  WEIGHTCAST_CURL_FUNCTION(multi_poll);
  WEIGHTCAST_CURL_FUNCTION(multi_remove_handle);
  WEIGHTCAST_CURL_FUNCTION(slist_append);
  WEIGHTCAST_CURL_FUNCTION(slist_free_all);
  WEIGHTCAST_CURL_FUNCTION(url);
  WEIGHTCAST_CURL_FUNCTION(url_cleanup);
  WEIGHTCAST_CURL_FUNCTION(url_get);
  WEIGHTCAST_CURL_FUNCTION(url_set);
  WEIGHTCAST_CURL_FUNCTION(version_info);
};

#undef WEIGHTCAST_CURL_FUNCTION

inline const Libcurl& curl() { return Libcurl::get(); }

}  // namespace weightcast
