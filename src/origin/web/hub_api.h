#pragma once

#include <nlohmann/json_fwd.hpp>

#include "origin/web/hub_cache.h"
#include "origin/web/hub_settings.h"
#include "origin/web/web_origin.h"

namespace weightcast {

// The Hub's answer for a branch, a tag or a commit.
struct HubRevision {
  HubAddress address;  // whose revision may have taken over the start of the path
  std::string commit;
  std::string description;  // as JSON
  std::string repository;   // its present name, if the Hub gives one
  std::optional<std::int64_t> mtime_ns;
  std::optional<bool> is_public;  // neither private nor gated. A mirror may not say
};

// One repository of the Hugging Face Hub, with no regard to any cache.
class HubApi : public WebOrigin {
 public:
  // Without a `token`, it takes this user's.
  HubApi(std::string name, HubAddress address, std::optional<HubToken> token = {})
      : WebOrigin(std::move(name)), address_(std::move(address)), token_(std::move(token)) {}

  // A pin's version is its content's hash, so a receipt holds for every revision.
  [[nodiscard]] std::string identity() const override { return address_.folder_in("hf:"); }
  Catalog list(const Selection& selection, const WaitLimits& wait) override;

  // One thread at a time may call these.
  HubRevision find_revision(HttpClient& client, const WaitLimits& wait);
  // At least those at `path`.
  HubTree list_files(HttpClient& client, const HubRevision& revision, std::string_view path,
                     const WaitLimits& wait);
  // One request to the Hub's API, whatever its answer. Its URL is only a path and a query.
  HttpReply pass_on(HttpRequest request, const WaitLimits& wait);

 protected:
  [[nodiscard]] HubToken token() const { return token_ ? *token_ : hub_token(); }
  // With `whole`, even the files outside the address's path.
  HubTree list_hub(const WaitLimits& wait, bool whole);

  const HubAddress address_;
  Clock::time_point last_answer_;  // touched only by the thread that lists
  std::atomic<bool> token_rejected_ = false;

 private:
  [[nodiscard]] Url api(std::string_view call, const std::string& revision,
                        std::string query) const;
  std::string describe(HttpClient& client, HubAddress& address, const WaitLimits& wait);
  std::vector<ListedFile> list_around(HttpClient& client, const std::string& commit,
                                      std::string_view path, const WaitLimits& wait);
  std::vector<ListedFile> list_tree(HttpClient& client, Url page, const std::string& commit,
                                    const WaitLimits& wait);
  [[nodiscard]] ListedFile listed(const nlohmann::json& item, const std::string& commit) const;
  [[noreturn]] void fail_strange() const;

  Url url_of(const std::string& key) override;
  void authorize(HttpRequest& request, const WaitLimits& wait) override;
  bool learns_from(const HttpRequest& request, const HttpReply& reply) override;
  [[nodiscard]] bool vouches_for(const Url& next, bool is_content) const override;
  Error explain(const HttpRequest& request, const HttpReply& reply) override;

  const std::optional<HubToken> token_;
};

// Of the files that the tree's address and the selection choose. `origin` is for errors.
Catalog catalog_of_tree(const HubTree& tree, const Selection& selection, const std::string& origin);

}  // namespace weightcast
