#include "origin/web/hub.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checksums.h"
#include "base/fail.h"
#include "base/strings.h"
#include "files/file.h"
#include "origin/folder_origin.h"
#include "origin/web/hub_cache.h"
#include "origin/web/hub_settings.h"
#include "origin/web/web_origin.h"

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

class HubOrigin final : public WebOrigin {
 public:
  HubOrigin(std::string name, HubAddress address, HubUse use)
      : WebOrigin(std::move(name)), address_(std::move(address)), use_(std::move(use)) {}

  // A pin's version is its content's hash, so a receipt holds for every revision.
  [[nodiscard]] std::string identity() const override { return address_.folder_in("hf:"); }

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    tree_ = use_.cache ? list_for_cache(selection, wait) : list_for_folder(selection, wait);
    if (token_rejected_)
      selection.warn(
          fmt::format("the Hub rejects the token in {}, so it was not used", hub_token().place));
    const std::string& path = tree_.address.path;
    std::vector<ListedFile> files;
    bool single_file = false;
    for (const ListedFile& file : tree_.files) {
      const auto inner = tree_.address.below_path(file.path);
      if (inner) files.emplace_back(file).path = *inner;
      single_file = single_file || file.path == path;
    }
    if (files.empty() && !path.empty()) {
      fail_at(ErrorCode::source, name(),
              fmt::format("revision '{}' has no file or folder '{}'", tree_.address.revision, path),
              "check the path, or choose files with --include");
    }
    Catalog catalog = catalog_of(std::move(files), selection.filter(), name());
    catalog.revision = tree_.commit;
    catalog.single_file = single_file;
    if (reads_cache_ && !use_.cache) catalog.reached = places_named_by(cache_folder());
    if (!use_.cache) tree_.files = {};
    return catalog;
  }

  std::unique_ptr<OriginReader> open() override {
    // A damaged blob is caught by its hash, as a damaged download is.
    return reads_cache_ ? open_unversioned_folder(cache_folder() + "/snapshots")
                        : WebOrigin::open();
  }

  [[nodiscard]] Catalog as_cache(const Catalog& catalog) const {
    return lay_out_as_cache(catalog, tree_, name());
  }

 private:
  [[nodiscard]] std::string cache_folder() const {
    const std::string given = use_.cache.value_or("");
    return given.empty() && !hub_cache_root() ? "" : address_.folder_in(given);
  }

  // Empty if there is no snapshot, or it is known to lack a file that is wanted.
  std::optional<HubTree> list_cache(const Selection& selection, const WaitLimits& wait) const {
    const auto using_disk = wait.watchdog.use_disk();
    const std::string folder = cache_folder();
    auto tree = folder.empty() ? std::nullopt : read_snapshot(folder, address_, wait.watchdog);
    if (!tree) return std::nullopt;
    const Filter filter = selection.filter();
    const auto is_wanted = [&](const std::string& path) {
      const auto inner = tree->address.below_path(path);
      return inner && filter.selects(*inner, false);
    };
    const bool serves = std::ranges::none_of(tree->absent, is_wanted) &&
                        std::ranges::any_of(tree->files, is_wanted, &ListedFile::path);
    return serves ? std::move(tree) : std::nullopt;
  }

  // The variable is often set for the program that is to load the files, after this pull.
  HubTree list_hub_though_offline(const std::string& variable, const Selection& selection,
                                  const WaitLimits& wait) {
    try {
      HubTree tree = list_hub(wait);
      selection.warn(variable +
                     " is set, but the cache does not hold these files, so they come from the Hub");
      return tree;
    } catch (const RetryableError& failure) {
      Error error = failure.error();
      error.cause = fmt::format(
          "{} is set, the cache lacks some of these files, and the Hub does not answer: {}",
          variable, error.cause);
      throw RetryableError(failure.kind, error);
    }
  }

  // A partial snapshot must not become the whole content of a folder.
  HubTree list_for_folder(const Selection& selection, const WaitLimits& wait) {
    const auto offline = hub_offline_variable();
    if (!offline) return list_hub(wait);
    auto cached = list_cache(selection, wait);
    if (!cached || !cached->knows_all) return list_hub_though_offline(*offline, selection, wait);
    reads_cache_ = true;
    return std::move(*cached);
  }

  HubTree list_for_cache(const Selection& selection, const WaitLimits& wait) {
    const auto offline = hub_offline_variable();
    auto cached = list_cache(selection, wait);
    if (!cached)
      return offline ? list_hub_though_offline(*offline, selection, wait) : list_hub(wait);
    const bool pinned = is_commit(address_.revision);
    if (!offline && !(pinned && cached->knows_all)) {
      try {
        return cached->knows_all ? list_hub_briefly(wait) : list_hub(wait);
      } catch (const RetryableError& error) {
        // A branch may have moved, which another member may be able to find out.
        const bool is_for_all = use_.alone || error.kind == RetryableError::Kind::broken ||
                                error.kind == RetryableError::Kind::throttled;
        if (!pinned && !(cached->knows_all && is_for_all)) throw;
        selection.warn(
            fmt::format("taking commit {} from the cache, since the Hub does not answer: {}",
                        cached->commit, error.error().cause));
      }
    }
    if (!cached->knows_all) {
      selection.warn(
          fmt::format("{} has {} files of this commit, and no record of whether that is all",
                      cache_folder(), cached->files.size()));
    }
    // Without its hash, only the file itself can tell a member what it should hold.
    reads_cache_ = std::ranges::any_of(cached->files,
                                       [](const ListedFile& file) { return !file.pin.by_content; });
    return std::move(*cached);
  }

  // However long the Hub asks us to wait.
  HubTree list_hub_briefly(const WaitLimits& wait) {
    const Seconds brief = std::min(wait.silence, kTimeToConnect);
    last_answer_ = Clock::now();
    return list_hub(
        {brief, wait.watchdog, [&] {
           wait.check();
           if (Clock::now() - last_answer_ > 2 * brief)
             throw RetryableError(
                 RetryableError::Kind::throttled,
                 {.code = ErrorCode::network, .path = name(), .cause = "it asks us to wait"});
         }});
  }

  HubTree list_hub(const WaitLimits& wait) {
    try {
      HttpClient client;
      HubTree tree{.address = address_, .knows_all = true};
      const auto revision = nlohmann::json::parse(find_revision(client, tree.address, wait));
      tree.commit = revision.at("sha").get<std::string>();
      if (!is_commit(tree.commit)) fail_strange();
      // A cache has to know what is left out.
      tree.files = list_around(client, tree.commit, use_.cache ? "" : tree.address.path, wait);
      const auto date = revision.find("lastModified");
      for (ListedFile& file : tree.files) {
        if (date != revision.end() && date->is_string()) file.mtime_ns = parse_time(*date);
      }
      return tree;
    } catch (const nlohmann::json::exception&) {
      fail_strange();
    }
  }

  std::string find_revision(HttpClient& client, HubAddress& address, const WaitLimits& wait) {
    for (;; address = address.with_longer_revision()) {
      try {
        return get_document(
                   client, [&] { return api("revision", address.revision, ""); }, wait)
            .body;
      } catch (const RetryableError&) {
        throw;
      } catch (const Failure&) {
        wait.check();
        if (address.path.empty()) throw;
      }
    }
  }

  [[nodiscard]] Url api(std::string_view call, const std::string& revision,
                        std::string query) const {
    return hub_endpoint().with(fmt::format("/api/{}/{}/{}/{}", address_.type, address_.repository,
                                           call, percent_encode(revision)),
                               std::move(query));
  }

  // Only a folder can be listed, and `path` may be a file's.
  std::vector<ListedFile> list_around(HttpClient& client, const std::string& commit,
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

  std::vector<ListedFile> list_tree(HttpClient& client, Url page, const std::string& commit,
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
    if (!is_commit(file.hash.hex) || (large && file.hash.hex.size() != 64) ||
        !content.at("size").is_number_unsigned())
      fail_strange();
    file.pin = {.key = commit + "/" + file.path,
                .version = file.hash.hex,
                .size = content.at("size"),
                .by_content = true};
    return file;
  }

  Url url_of(const std::string& key) override {
    return hub_endpoint().with(fmt::format("/{}{}/resolve/{}",
                                           address_.type == "models" ? "" : address_.type + "/",
                                           address_.repository, percent_encode(key, true)));
  }

  // A mirror may send us on to the Hub itself.
  static bool is_hub_or_mirror(const Url& url) {
    return url.site() == hub_endpoint().site() || is_hub_site(url);
  }

  void authorize(HttpRequest& request, const WaitLimits& /*wait*/) override {
    if (const Url mirror = hub_endpoint();
        !mirror.login.empty() && request.url.site() == mirror.site()) {
      request.headers["authorization"] = "Basic " + to_base64(percent_decode(mirror.login));
    } else if (is_hub_or_mirror(request.url) && !token_rejected_) {
      if (const HubToken token = hub_token(); !token.text.empty())
        request.headers["authorization"] = "Bearer " + token.text;
    }
  }

  // The Hub refuses even a public repository to a token that has been revoked.
  bool learns_from(const HttpRequest& request, const HttpReply& reply) override {
    if (!rejects_token(request, reply)) return false;
    token_rejected_ = true;
    return true;
  }

  static Error gated() {
    return make_error(ErrorCode::auth, "the repository is gated",
                      "accept its terms on the Hub, and set HF_TOKEN to a token of that account");
  }

  Error explain(const HttpRequest& request, const HttpReply& reply) override {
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
                      hub_token().place, reply.status),
          "run 'hf auth login', or set HF_TOKEN to a valid token");
    }
    if (code == "GatedRepo") return gated();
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
    const HubToken token = hub_token();
    return make_error(
        reply.status == 404 ? ErrorCode::source : ErrorCode::auth,
        fmt::format("the repository was not found, or is private or gated{} (HTTP {})",
                    token.text.empty() ? "" : " and closed to this token", reply.status),
        fmt::format("check its name{}, {}",
                    address_.type == "models" ? " (a data set's starts with hf://datasets/)" : "",
                    token.text.empty() ? "or set HF_TOKEN"
                                       : "and that the token in " + token.place + " has access"));
  }

  [[noreturn]] void fail_strange() const {
    fail_at(ErrorCode::source, name(),
            fmt::format("{} does not answer as the Hub does", hub_endpoint().site()),
            "check HF_ENDPOINT and the proxy variables");
  }

  const HubAddress address_;
  const HubUse use_;
  // These two are touched only by the thread that lists.
  HubTree tree_;
  Clock::time_point last_answer_;
  std::atomic<bool> reads_cache_ = false;
  std::atomic<bool> token_rejected_ = false;
};

}  // namespace

std::shared_ptr<Origin> make_hub_origin(std::string name, HubAddress address, HubUse use) {
  return std::make_shared<HubOrigin>(std::move(name), std::move(address), std::move(use));
}

Catalog as_hub_cache(const Catalog& catalog, const Origin& hub) {
  return dynamic_cast<const HubOrigin&>(hub).as_cache(catalog);
}

}  // namespace weightcast
