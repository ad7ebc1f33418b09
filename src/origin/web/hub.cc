#include "origin/web/hub.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "origin/web/web_origin.h"

namespace weightcast {
namespace {

constexpr std::size_t kCommitDigits = 40;

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::optional<std::string> path_variable(const char* name) {
  auto path = environment_variable(name);
  if (path && path->starts_with("~/"))
    path->replace(0, 1, environment_variable("HOME").value_or("~"));
  return path;
}

std::optional<std::string> hub_home() {
  if (auto home = path_variable("HF_HOME")) return home;
  const auto cache = user_cache_folder();
  return cache ? std::optional(join_path(*cache, "huggingface")) : std::nullopt;
}

std::string hub_token() {
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto token = environment_variable(name)) return std::string(trim(*token));
  }
  auto path = path_variable("HF_TOKEN_PATH");
  if (const auto home = hub_home(); !path && home) path = join_path(*home, "token");
  if (!path || ::access(path->c_str(), F_OK) != 0) return {};
  return std::string(trim(
      to_plain_text(read_small_file(*path, 64 << 10, ErrorCode::auth, "the Hugging Face token"))));
}

// <URL>; rel="next", among others.
std::optional<std::string> next_page(const std::string& links) {
  for (const std::string_view link : split(links, '<')) {
    const std::size_t end = link.find('>');
    if (end != std::string_view::npos &&
        (link.find("rel=\"next\"", end) != std::string_view::npos ||
         link.find("rel=next", end) != std::string_view::npos)) {
      return std::string(link.substr(0, end));
    }
  }
  return std::nullopt;
}

class HubOrigin final : public WebOrigin {
 public:
  HubOrigin(std::string name, HubAddress address)
      : WebOrigin(std::move(name)), address_(std::move(address)) {}

  // A pin's version is its content's hash, so a receipt holds for every revision.
  [[nodiscard]] std::string identity() const override { return address_.folder_in("hf:"); }

  Catalog list(const Selection& selection, const Patience& patience) override {
    try {
      HttpClient client;
      const auto revision = nlohmann::json::parse(
          get_document(
              client, [&] { return api("revision", address_.revision, ""); }, patience)
              .body);
      const auto commit = revision.at("sha").get<std::string>();
      if (!is_hex(commit, kCommitDigits)) fail_strange();
      const auto date = revision.find("lastModified");
      std::vector<ListedFile> files = list_tree(client, commit, patience);
      for (ListedFile& file : files) {
        if (date != revision.end() && date->is_string()) file.mtime_ns = parse_time(*date);
      }
      Catalog catalog = catalog_of(std::move(files), selection.filter(), name());
      catalog.revision = commit;
      return catalog;
    } catch (const nlohmann::json::exception&) {
      fail_strange();
    }
  }

 private:
  static Url endpoint() {
    return parse_endpoint(environment_variable("HF_ENDPOINT").value_or("https://huggingface.co"),
                          "HF_ENDPOINT");
  }

  [[nodiscard]] Url api(std::string_view call, const std::string& revision,
                        std::string query) const {
    return endpoint().with(fmt::format("/api/{}/{}/{}/{}", address_.dataset ? "datasets" : "models",
                                       address_.repository, call, percent_encode(revision)),
                           std::move(query));
  }

  std::vector<ListedFile> list_tree(HttpClient& client, const std::string& commit,
                                    const Patience& patience) {
    std::vector<ListedFile> files;
    std::set<std::string> seen;
    for (std::optional<Url> page = api("tree", commit, "recursive=true"); page;) {
      if (!seen.insert(page->text()).second) fail_strange();
      const HttpReply reply = get_document(client, [&] { return *page; }, patience);
      // Never copied, because that recurses as deeply as the reply is nested.
      const auto items = nlohmann::json::parse(reply.body);
      if (!items.is_array()) fail_strange();
      for (const auto& item : items) {
        if (item.at("type") == "file") files.push_back(listed(item, commit));
      }
      require_listable(files.size(), name());
      const auto next = next_page(reply.header("link"));
      const auto following = next ? page->resolve(*next) : std::nullopt;
      if (next && !following) fail_strange();
      if (following) page->require_as_safe(*following);
      page = following;
    }
    return files;
  }

  [[nodiscard]] ListedFile listed(const nlohmann::json& item, const std::string& commit) const {
    const bool large = item.contains("lfs") && item.at("lfs").is_object();
    const nlohmann::json& content = large ? item.at("lfs") : item;
    ListedFile file{
        .path = item.at("path"),
        .hash = {large ? StatedHash::Kind::sha256 : StatedHash::Kind::git_blob, content.at("oid")}};
    // The Hub lists a gated repository to anyone, with stars for its hashes.
    if (file.hash.hex.starts_with('*')) {
      Error error = gated();
      error.path = name();
      throw Failure(error);
    }
    if (!is_hex(file.hash.hex, large ? 64 : kCommitDigits) ||
        !content.at("size").is_number_unsigned())
      fail_strange();
    file.pin = {.key = commit + "/" + file.path,
                .version = file.hash.hex,
                .size = content.at("size"),
                .by_content = true};
    return file;
  }

  Url url_of(const std::string& key) override {
    return endpoint().with(fmt::format("/{}{}/resolve/{}", address_.dataset ? "datasets/" : "",
                                       address_.repository, percent_encode(key, true)));
  }

  void authorize(HttpRequest& request, const Patience& /*patience*/) override {
    if (request.url.site() != endpoint().site()) return;
    if (const std::string token = hub_token(); !token.empty())
      request.headers["authorization"] = "Bearer " + token;
  }

  static Error gated() {
    return make_error(ErrorCode::auth, "the repository is gated",
                      "accept its terms on the Hub, and set HF_TOKEN to a token of that account");
  }

  Error explain(const HttpReply& reply) override {
    const std::string code = reply.header("x-error-code");
    if (code == "GatedRepo") return gated();
    if (code == "RevisionNotFound") {
      return make_error(ErrorCode::source,
                        fmt::format("the repository has no revision '{}'", address_.revision),
                        "name a branch, a tag or a commit after the @");
    }
    if (code == "EntryNotFound")
      return make_error(ErrorCode::source, "the Hub lists this file, and does not have it",
                        "run again, or leave it out with --exclude");
    if (code != "RepoNotFound" && reply.status != 401 && reply.status != 403 && reply.status != 404)
      return WebOrigin::explain(reply);
    const bool has_token = !hub_token().empty();
    return make_error(
        reply.status == 404 ? ErrorCode::source : ErrorCode::auth,
        fmt::format("the repository was not found, or is private or gated{} (HTTP {})",
                    has_token ? " and closed to this token" : "", reply.status),
        has_token ? "check its name, and that HF_TOKEN is valid and has access"
                  : "check its name, or set HF_TOKEN");
  }

  [[noreturn]] void fail_strange() const {
    fail_at(ErrorCode::source, name(),
            fmt::format("{} does not answer as the Hub does", endpoint().site()),
            "check HF_ENDPOINT and the proxy variables");
  }

  HubAddress address_;
};

}  // namespace

HubAddress HubAddress::parse(std::string_view text) {
  HubAddress address;
  std::string_view rest = text;
  if (const auto at = rest.find('@'); at != std::string_view::npos) {
    address.revision = percent_decode(rest.substr(at + 1));
    rest = rest.substr(0, at);
  }
  while (rest.ends_with('/')) rest.remove_suffix(1);
  address.dataset = rest.starts_with("datasets/");
  if (address.dataset) rest.remove_prefix(rest.find('/') + 1);
  address.repository = rest;

  const auto is_name = [](std::string_view name) {
    return !name.empty() && name != "." && name != "..";
  };
  const auto names = split(rest, '/');
  if (names.size() > 2 || address.revision.find('\0') != std::string::npos ||
      !std::ranges::all_of(names, is_name) || percent_encode(rest, true) != rest ||
      !std::ranges::all_of(split(address.revision, '/'), is_name)) {
    fail_at(ErrorCode::usage, fmt::format("hf://{}", text), "this does not name a repository",
            "write it like hf://[datasets/]ORG/REPO[@REVISION], and choose files with --include");
  }
  return address;
}

std::string HubAddress::folder_in(const std::string& cache) const {
  std::optional<std::string> root = cache.empty() ? path_variable("HF_HUB_CACHE") : cache;
  if (!root) root = path_variable("HUGGINGFACE_HUB_CACHE");
  if (const auto home = hub_home(); !root && home) root = join_path(*home, "hub");
  if (!root)
    fail(ErrorCode::destination, "there is no HOME to hold a Hugging Face cache",
         "set HF_HOME, or pass --hf-cache=DIR");
  std::string name = dataset ? "datasets" : "models";
  for (const std::string_view part : split(repository, '/')) name += fmt::format("--{}", part);
  return join_path(*root, name);
}

std::shared_ptr<Origin> make_hub_origin(std::string name, HubAddress address) {
  return std::make_shared<HubOrigin>(std::move(name), std::move(address));
}

}  // namespace weightcast
