#include "agent/hub_front.h"

#include <nlohmann/json.hpp>

#include "agent/hub_request.h"
#include "base/strings.h"
#include "origin/web/export_routes.h"
#include "pull/file_checker.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A client waits 10 s for an answer.
constexpr Seconds kLongestSilenceOfHub{8};
constexpr std::chrono::seconds kLongestWaitForRange{5};

// Clients tell errors apart by `code`.
WebResponse hub_error(long status, const std::string& code, const std::string& why) {
  const std::string message = printable(why);
  WebResponse response{.status = static_cast<unsigned>(status),
                       .headers = {{"X-Error-Message", message.substr(0, 1000)}},
                       .body = nlohmann::json{{"error", message}}.dump() + "\n"};
  if (!code.empty()) response.headers["X-Error-Code"] = code;
  return response;
}

std::string git_blob_id(const std::string& content) {
  Sha sha = start_hash({StatedHash::Kind::git_blob, std::string(40, '0')}, content.size());
  sha.add(content);
  return sha.finish();
}

// With no word of Xet, which would lead the client past this cache.
nlohmann::json tree_item(const ListedFile& file) {
  nlohmann::json item{
      {"type", "file"}, {"path", file.path}, {"size", file.pin.size}, {"oid", file.hash.hex}};
  if (file.hash.kind != StatedHash::Kind::sha256) return item;
  const std::string pointer =
      fmt::format("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n",
                  file.hash.hex, file.pin.size);
  item["oid"] = git_blob_id(pointer);
  item["lfs"] = {{"oid", file.hash.hex}, {"size", file.pin.size}, {"pointerSize", pointer.size()}};
  return item;
}

struct TooFarAhead : std::exception {};

// From the Hub to one client. A whole file's last bytes follow only if its hash is right.
void pass_through(const Resolved& source, std::size_t file, FilePart part,
                  const std::function<void(std::span<const char>)>& write, ObjectStore& objects,
                  const WaitLimits& wait) {
  constexpr std::uint32_t kPiece = 1 << 20;
  const ListedFile& listed = source.listing->files[file];
  Stretch stretch{listed.pin, part.offset, std::vector(part.length / kPiece, kPiece)};
  if (part.length % kPiece > 0)
    stretch.lengths.push_back(static_cast<std::uint32_t>(part.length % kPiece));
  Sha sha = start_hash(listed.hash, listed.pin.size);
  std::uint64_t done = 0;
  const auto take = [&](const ReadChunk& chunk) {
    sha.add(chunk.bytes);
    done += chunk.bytes.size();
    if (done == listed.pin.size && sha.finish() != listed.hash.hex) {
      objects.note_spoiled(source.listing->objects[file]);
      fail_replaced(listed.path);
    }
    write(chunk.bytes);
  };
  source.origin->open()->read({stretch}, Part::bytes, take, wait);
}

class HubAnswer {
 public:
  HubAnswer(AgentService& service, const WebRequest& web, HubRequest request,
            const WaitLimits& wait)
      : service_(service),
        cache_(*service.cache),
        web_(web),
        request_(std::move(request)),
        wait_(wait),
        asking_{kLongestSilenceOfHub, wait.watchdog, wait.check} {
    const std::string given = web.header("authorization");
    const bool is_bearer = lower_case(given).starts_with("bearer ");
    rights_.hub_token = {is_bearer ? std::string(trim(given.substr(given.find(' ')))) : "",
                         "the request"};
  }

  WebResponse make() {
    const bool reads = web_.method == "GET" || web_.method == "HEAD";
    const bool asks_about_paths = web_.method == "POST" &&
                                  web_.path.find("/paths-info/") != std::string::npos &&
                                  request_.kind == HubRequest::Kind::other;
    if (!reads && !asks_about_paths)
      return hub_error(405, "", "this is a cache of the Hub, which takes no changes");
    if (request_.kind == HubRequest::Kind::other) return pass_on();
    if (asks_for_more()) {
      // If the Hub is down, what the cache knows is better than nothing.
      try {
        if (WebResponse answer = pass_on(); answer.status < 500 && answer.status != 429)
          return answer;
      } catch (const RetryableError&) {  // NOLINT(bugprone-empty-catch)
      }
    }
    const auto source = std::make_shared<const Resolved>(
        cache_.resolver.resolve(request_.address, rights_, asking_));
    WebResponse response = from_listing(source);
    response.headers["X-Repo-Commit"] = source->listing->version;
    if (!source->stale.empty()) {
      service_.log_sparingly(LogLevel::warning, source->stale);
      response.headers["Warning"] =
          R"(110 weightcast "the Hub does not answer, so this may be stale")";
    }
    return response;
  }

 private:
  [[nodiscard]] bool has_query(const std::string& item) const {
    const std::string query = lower_case(web_.query);
    return std::ranges::count(split(query, '&'), item) > 0;
  }

  // Than a Listing holds.
  [[nodiscard]] bool asks_for_more() const {
    return (request_.kind == HubRequest::Kind::revision && !web_.query.empty()) ||
           (request_.kind == HubRequest::Kind::tree && has_query("expand=true"));
  }

  [[nodiscard]] WebResponse pass_on() const {
    HttpRequest request{.url = {.path = web_.path, .query = web_.query},
                        .method = web_.method == "HEAD" ? "GET" : web_.method,
                        .body = web_.body};
    if (!web_.body.empty()) request.headers["content-type"] = web_.header("content-type");
    HttpReply reply =
        cache_.resolver.pass_on(request_.address, rights_, request,
                                {kLongestSilenceOfHub / 4, wait_.watchdog, wait_.check});
    WebResponse response{.status = static_cast<unsigned>(reply.status),
                         .body = std::move(reply.body)};
    for (const char* name :
         {"x-error-code", "x-error-message", "location", "link", "retry-after"}) {
      std::string value = reply.header(name);
      if (value.empty()) continue;
      // The client would follow it as it stands.
      if (const std::string hub = hub_endpoint().with("").text(); value.find(hub) <= 1)
        value.replace(value.find(hub), hub.size(), "http://" + web_.header("host"));
      response.headers[name] = value;
    }
    return response;
  }

  WebResponse from_listing(const std::shared_ptr<const Resolved>& source) {
    const Listing& listing = *source->listing;
    if (request_.kind == HubRequest::Kind::revision) return {.body = listing.description};
    const auto file =
        request_.kind == HubRequest::Kind::file ? listing.find(request_.path) : std::nullopt;
    if (file) {
      source->require_access(*file, asking_);
      return give_file(source, *file);
    }
    source->require_access(asking_);
    const std::string items = request_.kind == HubRequest::Kind::tree ? tree_of(listing) : "";
    if (items.empty() && (request_.kind == HubRequest::Kind::file || !request_.path.empty()))
      return hub_error(404, "EntryNotFound",
                       fmt::format("{} has no {}", listing.source, request_.path));
    return {.body = "[" + items + "]"};
  }

  // All on one page, since a client keeps what it gets. The Hub's ids of folders are not kept.
  [[nodiscard]] std::string tree_of(const Listing& listing) const {
    const bool recursive = has_query("recursive=true") || has_query("recursive=1");
    std::string items;
    const auto add = [&](const nlohmann::json& item) {
      items += (items.empty() ? "" : ",") + item.dump();
    };
    std::set<std::string_view> folders;
    for (const ListedFile& file : listing.files) {
      const auto inner = path_below(request_.path, file.path);
      if (!inner || inner->empty()) continue;
      std::size_t slash = file.path.find('/', file.path.size() - inner->size());
      if (recursive || slash == std::string::npos) add(tree_item(file));
      for (; slash != std::string::npos;
           slash = recursive ? file.path.find('/', slash + 1) : std::string::npos) {
        const auto folder = std::string_view(file.path).substr(0, slash);
        if (folders.insert(folder).second)
          add({{"type", "directory"},
               {"path", folder},
               {"size", 0},
               {"oid", std::string(40, '0')}});
      }
    }
    return items;
  }

  WebResponse give_file(const std::shared_ptr<const Resolved>& source, std::size_t file) {
    const ListedFile& listed = source->listing->files[file];
    const std::uint64_t size = listed.pin.size;
    const std::string etag = '"' + listed.hash.hex + '"';
    WebResponse response{.type = "application/octet-stream",
                         .headers = {{"ETag", etag},
                                     {"X-Linked-Etag", etag},
                                     {"X-Linked-Size", std::to_string(size)},
                                     {"Accept-Ranges", "bytes"}}};
    // The branch could move between a client's HEAD and its GET.
    if (const HubAddress& address = request_.address;
        address.revision != source->listing->version) {
      response.status = 307;
      response.headers["Location"] =
          fmt::format("/{}{}/resolve/{}", address.type == "models" ? "" : address.type + "/",
                      address.repository, percent_encode(listed.pin.key, true));
      return response;
    }
    // A client that resumes may have wrong bytes from before. Given the whole, it starts again or
    // fails.
    const bool must_restart = web_.header("range").ends_with('-') &&
                              cache_.disk.objects()->was_spoiled(source->listing->objects[file]);
    const bool is_current =
        !must_restart && (web_.header("if-range").empty() || web_.header("if-range") == etag);
    const auto range = is_current ? FilePart::parse(web_.header("range"), size) : std::nullopt;
    const FilePart part = range.value_or(FilePart{0, size});
    if (range && range->length == 0) {
      response.status = 416;
      response.headers["Content-Range"] = fmt::format("bytes */{}", size);
      return response;
    }
    if (range) {
      response.status = 206;
      response.headers["Content-Range"] =
          fmt::format("bytes {}-{}/{}", part.offset, part.offset + part.length - 1, size);
    }
    response.length = part.length;
    response.produce = [](const auto&) {};
    if (web_.method == "GET" && part.length > 0) add_content(response, source, file, part);
    return response;
  }

  void add_content(WebResponse& response, const std::shared_ptr<const Resolved>& source,
                   std::size_t file, FilePart part) {
    const auto counted = [&counts = service_.counts](const auto& write) {
      return [&](std::span<const char> bytes) {
        counts.http_bytes += bytes.size();
        write(bytes);
      };
    };
    const ListedFile& listed = source->listing->files[file];
    try {
      const auto lease = std::make_shared<ClusterCache::Lease>(cache_.open(*source, file));
      if (await_start(*lease->object, part.offset)) {
        response.produce = [=, &cache = cache_, &wait = wait_](const auto& write) {
          cache.read(*source, *lease, part.offset, part.length, counted(write), wait);
        };
        return;
      }
    } catch (const ObjectStore::NoRoom& failure) {
      service_.log_sparingly(LogLevel::warning,
                             fmt::format("{}/{} is passed on without being kept: {}",
                                         source->listing->source, listed.path, failure.what()));
    }
    response.produce = [=, &objects = *cache_.disk.objects(), &wait = wait_](const auto& write) {
      pass_through(*source, file, part, counted(write), objects, wait);
    };
  }

  // So that a fetch which fails at once is answered with its reason. False if the client would give
  // up before the fetch has got that far.
  [[nodiscard]] bool await_start(const CachedObject& object, std::uint64_t offset) const try {
    const WaitLimits limited{wait_.silence, wait_.watchdog,
                             [&, end = Clock::now() + kLongestWaitForRange] {
                               wait_.check();
                               if (offset > 0 && Clock::now() > end) throw TooFarAhead();
                             }};
    object.await(static_cast<ChunkId>(offset / object.layout.granularity().chunk_bytes), limited);
    return true;
  } catch (const TooFarAhead&) {
    return false;
  }

  AgentService& service_;
  ClusterCache& cache_;
  const WebRequest& web_;
  HubRequest request_;
  const WaitLimits& wait_;
  WaitLimits asking_;
  CallerRights rights_;
};

// Only the Hub's own word is passed on as "not found", since a client remembers that.
WebResponse answer_or_explain(AgentService& service, const WebRequest& web,
                              const WaitLimits& wait) try {
  const auto request = HubRequest::parse(web.path);
  if (!request)
    return hub_error(404, "",
                     "this cache of the Hub answers only for repositories and their files");
  return HubAnswer(service, web, *request, wait).make();
} catch (const HttpRefusal& refusal) {
  return hub_error(refusal.status >= 400 ? refusal.status : 502, refusal.code, refusal.what());
} catch (const NotAllowed& refusal) {
  return hub_error(403, "", refusal.what());
} catch (const RetryableError& failure) {
  return hub_error(failure.kind == RetryableError::Kind::throttled ? 503 : 504, "", failure.what());
} catch (const Failure& failure) {
  if (failure.error().code == ErrorCode::cancelled) throw;
  if (failure.error().code != ErrorCode::auth) return hub_error(502, "", failure.what());
  return hub_error(web.header("authorization").empty() ? 401 : 403, "GatedRepo", failure.what());
}

}  // namespace

WebResponse answer_as_hub(AgentService& service, const WebRequest& request,
                          const std::string& caller, const WaitLimits& wait) {
  if (request.path == kHealthRoute) return {.type = "text/plain", .body = "ok\n"};
  ++service.counts.http_requests;
  WebResponse response = answer_or_explain(service, request, wait);
  service.log(LogLevel::debug, fmt::format("{} asks to {} {}: {}", caller, request.method,
                                           request.path, response.status));
  // Clients ask for many files that a repository may lack.
  if (response.status >= 400 && response.status != 404) {
    ++service.counts.http_refusals;
    service.log_refusal(caller, response.headers.contains("X-Error-Message")
                                    ? response.headers.at("X-Error-Message")
                                    : fmt::format("{}: HTTP {}", request.path, response.status));
  }
  return response;
}

}  // namespace weightcast
