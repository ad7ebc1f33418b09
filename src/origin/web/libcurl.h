// libcurl, loaded on first use. It brings some thirty other libraries with it, and linking those
// would be most of the time that a member needs to start.
#pragma once

#include <curl/curl.h>

#include "base/library.h"

namespace weightcast {

struct Libcurl {
  // Throws Failure (source). Thread-safe.
  static const Libcurl& get();
  static Library::Symbol find(const char* name);

  decltype(&::curl_easy_cleanup) easy_cleanup = find("curl_easy_cleanup");
  decltype(&::curl_easy_getinfo) easy_getinfo = find("curl_easy_getinfo");
  decltype(&::curl_easy_init) easy_init = find("curl_easy_init");
  decltype(&::curl_easy_reset) easy_reset = find("curl_easy_reset");
  decltype(&::curl_easy_setopt) easy_setopt = find("curl_easy_setopt");
  decltype(&::curl_easy_strerror) easy_strerror = find("curl_easy_strerror");
  decltype(&::curl_easy_unescape) easy_unescape = find("curl_easy_unescape");
  decltype(&::curl_free) free = find("curl_free");
  decltype(&::curl_getdate) getdate = find("curl_getdate");
  decltype(&::curl_multi_add_handle) multi_add_handle = find("curl_multi_add_handle");
  decltype(&::curl_multi_cleanup) multi_cleanup = find("curl_multi_cleanup");
  decltype(&::curl_multi_info_read) multi_info_read = find("curl_multi_info_read");
  decltype(&::curl_multi_init) multi_init = find("curl_multi_init");
  decltype(&::curl_multi_perform) multi_perform = find("curl_multi_perform");
  decltype(&::curl_multi_poll) multi_poll = find("curl_multi_poll");
  decltype(&::curl_multi_remove_handle) multi_remove_handle = find("curl_multi_remove_handle");
  decltype(&::curl_slist_append) slist_append = find("curl_slist_append");
  decltype(&::curl_slist_free_all) slist_free_all = find("curl_slist_free_all");
  decltype(&::curl_url) url = find("curl_url");
  decltype(&::curl_url_cleanup) url_cleanup = find("curl_url_cleanup");
  decltype(&::curl_url_get) url_get = find("curl_url_get");
  decltype(&::curl_url_set) url_set = find("curl_url_set");
  decltype(&::curl_version_info) version_info = find("curl_version_info");
};

inline const Libcurl& curl() { return Libcurl::get(); }

}  // namespace weightcast
