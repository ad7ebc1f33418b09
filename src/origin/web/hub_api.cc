#include "origin/web/hub_api.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/checksums.h"
#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {
namespace {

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

bool rejects_token(const HttpRequest& request, const HttpReply& reply) {
  const std::string message = lower_case(reply.header("x-error-message"));
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  const auto sent = request.headers.find("authorization");
  return reply.status == 401 && sent != request.headers.end() &&
         sent->second.starts_with("Bearer ") &&
         (!reply.headers.contains("x-error-code") || says("invalid credentials") ||
          says("expired"));
}

// A mirror may send us on to the Hub itself.
bool is_hub_or_mirror(const Url& url) {
  return url.site() == hub_endpoint().site() || is_hub_site(url);
}

Error gated_error() {
  return make_error(ErrorCode::auth, "the repository is gated",
                    "accept its terms on the Hub, and set HF_TOKEN to a token of that account");
}

}  // namespace

Catalog catalog_of_tree(const HubTree& tree, const Selection& selection,
                        const std::string& origin) {
  const std::string& path = tree.address.path;
  std::vector<ListedFile> files;
  bool single_file = false;
  for (const ListedFile& file : tree.files) {
    const auto inner = tree.address.below_path(file.path);
    if (inner) files.emplace_back(file).path = *inner;
    single_file = single_file || file.path == path;
  }
  if (files.empty() && !path.empty()) {
    fail_at(ErrorCode::source, origin,
            fmt::format("revision '{}' has no file or folder '{}'", tree.address.revision, path),
            "check the path, or choose files with --include");
  }
  Catalog catalog = catalog_of(std::move(files), selection.filter(), origin);
  catalog.revision = tree.commit;
  catalog.single_file = single_file;
  return catalog;
}

Catalog HubApi::list(const Selection& selection, const WaitLimits& wait) {
  return catalog_of_tree(list_hub(wait, false), selection, name());
}

HubTree HubApi::list_hub(const WaitLimits& wait, bool whole) {
  HttpClient client;
  const HubRevision revision = find_revision(client, wait);
  return list_files(client, revision, whole ? "" : revision.address.path, wait);
}

HubRevision HubApi::find_revision(HttpClient& client, const WaitLimits& wait) try {
  HubRevision found{.address = address_};
  found.description = describe(client, found.address, wait);
  const auto facts = nlohmann::json::parse(found.description);
  found.commit = facts.at("sha").get<std::string>();
  if (!is_commit(found.commit)) fail_strange();
  if (const auto id = facts.find("id"); id != facts.end() && id->is_string())
    found.repository = *id;
  if (const auto date = facts.find("lastModified"); date != facts.end() && date->is_string())
    found.mtime_ns = parse_time(*date);
  // "gated" is false, or says how access is granted.
  if (facts.contains("private") && facts.contains("gated"))
    found.is_public = facts.at("private") == false && facts.at("gated") == false;
  return found;
} catch (const nlohmann::json::exception&) {
  fail_strange();
}

HubTree HubApi::list_files(HttpClient& client, const HubRevision& revision, std::string_view path,
                           const WaitLimits& wait) try {
  HubTree tree{.address = revision.address,
               .commit = revision.commit,
               .files = list_around(client, revision.commit, path, wait),
               .knows_all = true};
  for (ListedFile& file : tree.files) file.mtime_ns = revision.mtime_ns;
  return tree;
} catch (const nlohmann::json::exception&) {
  fail_strange();
}

HttpReply HubApi::pass_on(HttpRequest request, const WaitLimits& wait) {
  request.url = hub_endpoint().with(request.url.path, request.url.query);
  authorize(request, wait);
  HttpClient client;
  return send(client, request, "", wait, nullptr);
}

// The Hub keeps its files on other hosts, and each is checked against its hash.
bool HubApi::vouches_for(const Url& next, bool is_content) const {
  return is_content || is_hub_or_mirror(next);
}

std::string HubApi::describe(HttpClient& client, HubAddress& address, const WaitLimits& wait) {
  for (;; address = address.with_longer_revision()) {
    try {
      return get_document(client, [&] { return api("revision", address.revision, ""); }, wait).body;
    } catch (const RetryableError&) {
      throw;
    } catch (const Failure&) {
      wait.check();
      if (address.path.empty()) throw;
    }
  }
}

Url HubApi::api(std::string_view call, const std::string& revision, std::string query) const {
  return hub_endpoint().with(fmt::format("/api/{}/{}/{}/{}", address_.type, address_.repository,
                                         call, percent_encode(revision)),
                             std::move(query));
}

// Only a folder can be listed, and `path` may be a file's.
std::vector<ListedFile> HubApi::list_around(HttpClient& client, const std::string& commit,
                                            std::string_view path, const WaitLimits& wait) {
  for (; !path.empty(); path = parent_of(path)) {
    try {
      const Url page =
          api("tree", commit, "").with("/" + percent_encode(path, true), "recursive=true");
      if (auto files = list_tree(client, page, commit, wait); !files.empty()) return files;
    } catch (const RetryableError&) {
      throw;
    } catch (const Failure&) {
      wait.check();
    }
  }
  return list_tree(client, api("tree", commit, "recursive=true"), commit, wait);
}

std::vector<ListedFile> HubApi::list_tree(HttpClient& client, Url page, const std::string& commit,
                                          const WaitLimits& wait) {
  std::vector<ListedFile> files;
  for (std::set<std::string> seen; seen.insert(page.text()).second;) {
    const HttpReply reply = get_document(client, [&] { return page; }, wait);
    last_answer_ = Clock::now();
    // Never copied, because that recurses as deeply as the reply is nested.
    const auto items = nlohmann::json::parse(reply.body);
    if (!items.is_array()) fail_strange();
    for (const auto& item : items) {
      if (item.at("type") == "file") files.push_back(listed(item, commit));
    }
    require_listable(files.size(), name());
    const auto next = next_page(reply.header("link"));
    if (!next) return files;
    const auto following = page.resolve(*next);
    if (!following) break;
    // A mirror passes on the header of the site behind it.
    if (following->site() == page.site() && !page.path.ends_with(following->path))
      page.path = following->path;
    page.query = following->query;
  }
  fail_strange();
}

ListedFile HubApi::listed(const nlohmann::json& item, const std::string& commit) const {
  const bool large = item.contains("lfs") && item.at("lfs").is_object();
  const nlohmann::json& content = large ? item.at("lfs") : item;
  ListedFile file{
      .path = item.at("path"),
      .hash = {large ? StatedHash::Kind::sha256 : StatedHash::Kind::git_blob, content.at("oid")}};
  // The Hub lists a gated repository to anyone, with stars for its hashes.
  if (file.hash.hex.starts_with('*')) {
    Error error = gated_error();
    error.path = name();
    throw Failure(error);
  }
  if (!is_commit(file.hash.hex) || (large && file.hash.hex.size() != 64) ||
      !content.at("size").is_number_unsigned())
    fail_strange();
  file.pin = {.key = commit + "/" + file.path,
              .version = file.hash.hex,
              .size = content.at("size"),
              .by_content = true};
  return file;
}

Url HubApi::url_of(const std::string& key) {
  return hub_endpoint().with(fmt::format("/{}{}/resolve/{}",
                                         address_.type == "models" ? "" : address_.type + "/",
                                         address_.repository, percent_encode(key, true)));
}

void HubApi::authorize(HttpRequest& request, const WaitLimits& /*wait*/) {
  if (const Url mirror = hub_endpoint();
      !mirror.login.empty() && request.url.site() == mirror.site()) {
    request.headers["authorization"] = "Basic " + to_base64(percent_decode(mirror.login));
  } else if (is_hub_or_mirror(request.url) && !token_rejected_) {
    if (const std::string text = token().text; !text.empty())
      request.headers["authorization"] = "Bearer " + text;
  }
}

// The Hub refuses even a public repository to a token that has been revoked.
bool HubApi::learns_from(const HttpRequest& request, const HttpReply& reply) {
  if (!rejects_token(request, reply)) return false;
  token_rejected_ = true;
  return true;
}

Error HubApi::explain(const HttpRequest& request, const HttpReply& reply) {
  const std::string code = reply.header("x-error-code");
  const bool denied = reply.status == 401 || reply.status == 403;
  if (!is_hub_or_mirror(request.url)) {
    return make_error(ErrorCode::source,
                      fmt::format("the Hub keeps this file at {}, which answered HTTP {}",
                                  request.url.site(), reply.status),
                      "check that no proxy or firewall blocks that host, then run again");
  }
  if (token_rejected_ && denied) {
    return make_error(
        ErrorCode::auth,
        fmt::format("the Hub rejects the token in {} as invalid or expired, and the repository "
                    "was not found, or is private or gated (HTTP {})",
                    token().place, reply.status),
        "run 'hf auth login', or set HF_TOKEN to a valid token");
  }
  if (code == "GatedRepo") return gated_error();
  if (code == "RevisionNotFound") {
    return make_error(ErrorCode::source,
                      fmt::format("the repository has no revision '{}'", address_.revision),
                      "name a branch, a tag or a commit after the @");
  }
  if (code == "EntryNotFound")
    return make_error(ErrorCode::source, "the Hub lists this file, and does not have it",
                      "run again, or leave it out with --exclude");
  if (reply.header("x-error-message") == "Access to this resource is disabled.")
    return make_error(ErrorCode::source, "the Hub has disabled this repository", "see its page");
  if (code != "RepoNotFound" && !denied && reply.status != 404)
    return WebOrigin::explain(request, reply);
  const HubToken given = token();
  return make_error(
      reply.status == 404 ? ErrorCode::source : ErrorCode::auth,
      fmt::format("the repository was not found, or is private or gated{} (HTTP {})",
                  given.text.empty() ? "" : " and closed to this token", reply.status),
      fmt::format("check its name{}, {}",
                  address_.type == "models" ? " (a data set's starts with hf://datasets/)" : "",
                  given.text.empty() ? "or set HF_TOKEN"
                                     : "and that the token in " + given.place + " has access"));
}

void HubApi::fail_strange() const {
  fail_at(ErrorCode::source, name(),
          fmt::format("{} does not answer as the Hub does", hub_endpoint().site()),
          "check HF_ENDPOINT and the proxy variables");
}

}  // namespace weightcast
