#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "origin/flat_listing.h"
#include "origin/origin.h"
#include "origin/web/http_client.h"

namespace weightcast {

// A reply that is no success, and will not pass.
struct HttpRefusal : Failure {
  HttpRefusal(Error error, long with_status, std::string with_code)
      : Failure(std::move(error)), status(with_status), code(std::move(with_code)) {}

  long status;
  std::string code;  // the Hub's X-Error-Code
};

// What all origins that answer GET have in common: redirects, and ranges pinned to a version.
class WebOrigin : public Origin {
 public:
  using Origin::Origin;

  [[nodiscard]] std::size_t usual_streams() const override { return 16; }
  [[nodiscard]] bool may_ration() const override { return true; }
  std::unique_ptr<OriginReader> open() override;

  void read(HttpClient& client, const Stretch& stretch, const TakeChunk& take,
            const WaitLimits& wait);
  // A reader's connections outlast it, since a cache opens one for each file, however small.
  std::unique_ptr<HttpClient> take_client();
  void keep_idle(std::unique_ptr<HttpClient> client);
  // Before any other call.
  void restrict_redirects(std::function<bool(const Url&)> admits) { admits_ = std::move(admits); }

 protected:
  // For a Pin's version.
  static std::string etag_version(std::string_view etag);

  virtual Url url_of(const std::string& key) = 0;
  // Adds credentials, if the request goes to the site that they belong to.
  virtual void authorize(HttpRequest& request, const WaitLimits& wait) = 0;
  // Whether this reply has taught it something, so that the same request may now succeed.
  virtual bool learns_from(const HttpRequest& /*request*/, const HttpReply& /*reply*/) {
    return false;
  }
  // Whether a redirect stays within this origin, so that it is followed whatever the restriction.
  [[nodiscard]] virtual bool vouches_for(const Url& /*next*/, bool /*is_content*/) const {
    return false;
  }
  // The cause and the remedy for a reply that is no success. It quotes no free text of the server.
  virtual Error explain(const HttpRequest& request, const HttpReply& reply);

  struct Asking {
    std::string key;  // for errors
    Headers headers;
    bool takes_gzip = false;
    // Where a redirect leads is to be used for other ranges too.
    bool unbinds_redirects = false;
  };

  // The successful reply at the end of any redirects, whose URL goes to `landed`. `locate` is
  // asked anew if learns_from() says so.
  HttpReply get(HttpClient& client, const std::function<Url()>& locate, const Asking& asking,
                const WaitLimits& wait, const BodySink* sink = nullptr, Url* landed = nullptr);
  // The same for a document, with retries.
  HttpReply get_document(HttpClient& client, const std::function<Url()>& locate,
                         const WaitLimits& wait);
  // One request, whatever its answer.
  HttpReply send(HttpClient& client, const HttpRequest& request, const std::string& key,
                 const WaitLimits& wait, const BodySink* sink) const;
  // Learns the size and version of the root itself, and whether it has ranges.
  ListedFile probe(HttpClient& client, std::string file_name, const WaitLimits& wait);

  [[noreturn]] void fail_garbled(const std::string& key, std::string cause) const;

 private:
  Url unbound(HttpClient& client, HttpRequest request, const std::string& key, Url bound,
              const WaitLimits& wait);
  void require_admitted(const Url& next, const std::string& key, bool is_content) const;
  [[noreturn]] void fail_web_page(const std::string& key, const Url& from) const;

  // At `known`, or else at the pin's own URL. `landed` is set before `on_begin` is called.
  void read_from(HttpClient& client, const std::optional<Url>& known, Asking asking,
                 const Stretch& stretch, const TakeChunk& take, const WaitLimits& wait, Url& landed,
                 const std::function<void()>& on_begin);

  // Where an object's URL led last time. Following it costs the Hub's users a limited resource.
  struct Shortcut {
    std::mutex finding;
    std::optional<Url> url;
    std::atomic<bool> stored_gzipped = false;
  };

  std::shared_ptr<Shortcut> shortcut_to(const std::string& key);
  // Returns the bytes to skip.
  [[nodiscard]] std::uint64_t check_range(const HttpReply& reply, const Stretch& stretch) const;

  // A shortcut has been refused. The Hub's are signed for the range that was first asked for.
  std::atomic<bool> binds_ranges_ = false;
  std::function<bool(const Url&)> admits_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<HttpClient>> idle_clients_;
  std::map<std::string, std::shared_ptr<Shortcut>> shortcuts_;
};

// One file at an http(s) URL.
std::shared_ptr<Origin> make_http_origin(std::string name, Url url);

}  // namespace weightcast
