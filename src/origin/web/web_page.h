// A sign-in page or a proxy's notice comes with status 200, and must not be stored as the file.
#pragma once

#include <string_view>

#include "origin/web/http_client.h"

namespace weightcast {

// Whether the reply calls itself a web page, and `file_name` is not that of one.
bool claims_to_be_page(const HttpReply& reply, std::string_view file_name);
// Some servers call everything HTML, so the first bytes have to agree.
bool is_page_instead(const HttpReply& reply, std::string_view start, std::string_view file_name);

}  // namespace weightcast
