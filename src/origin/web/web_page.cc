#include "origin/web/web_page.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace weightcast {
namespace {

bool has_ending(std::string_view file_name, std::initializer_list<std::string_view> endings) {
  const std::string name = lower_case(file_name);
  return std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

bool is_name_of_page(std::string_view file_name) {
  return has_ending(file_name, {".html", ".htm", ".xhtml", ".shtml"});
}

}  // namespace

bool claims_to_be_page(const HttpReply& reply, std::string_view file_name) {
  const std::string type = lower_case(reply.header("content-type"));
  return (type.starts_with("text/html") || type.starts_with("application/xhtml")) &&
         !is_name_of_page(file_name);
}

bool is_page_instead(const HttpReply& reply, std::string_view start, std::string_view file_name) {
  constexpr std::size_t kLookedAt = 512;
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const std::string text = lower_case(trim(start.substr(0, kLookedAt)));
  if (text.find('\0') != std::string::npos) return false;
  if (claims_to_be_page(reply, file_name)) {
    const bool is_text = std::ranges::all_of(
        text, [](unsigned char c) { return c >= '\t' && (c <= '\r' || c >= ' '); });
    const bool is_binary_file = has_ending(
        file_name, {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".h5", ".npy",
                    ".npz", ".parquet", ".arrow", ".tar", ".gz", ".zst", ".zip", ".model"});
    // A vocabulary may start with <s> or <pad>, but has no attribute and no page's tag.
    const auto has = [&](std::string_view tag) { return text.find(tag) != std::string::npos; };
    return is_text && !start.empty() &&
           (is_binary_file ||
            (text.starts_with('<') &&
             std::ranges::any_of(std::array{"html", "<head", "<body", "<script", "<meta", "<title",
                                            "<form", "<h1", "<p>", "<div", "<a href", "<!--"},
                                 has)));
  }
  // With no such claim, only a whole document counts, and text may well be one.
  return (text.starts_with("<!doctype html") || text.starts_with("<html")) &&
         !is_name_of_page(file_name) &&
         !has_ending(file_name, {".txt", ".md", ".xml", ".jinja", ".tmpl", ".php"});
}

}  // namespace weightcast
