#include "origin/web/hub.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "files/file.h"
#include "origin/folder_origin.h"
#include "origin/web/hub_api.h"

namespace weightcast {
namespace {

class HubOrigin final : public HubApi {
 public:
  HubOrigin(std::string name, HubAddress address, HubUse use)
      : HubApi(std::move(name), std::move(address)), use_(std::move(use)) {}

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    tree_ = use_.cache ? list_for_cache(selection, wait) : list_for_folder(selection, wait);
    if (token_rejected_)
      selection.warn(
          fmt::format("the Hub rejects the token in {}, so it was not used", token().place));
    Catalog catalog = catalog_of_tree(tree_, selection, name());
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
    return list_hub({brief, wait.watchdog, [&] {
                       wait.check();
                       if (Clock::now() - last_answer_ > 2 * brief)
                         throw RetryableError(RetryableError::Kind::throttled,
                                              {.code = ErrorCode::network,
                                               .path = name(),
                                               .cause = "it is limiting the rate of requests"});
                     }});
  }

  // A cache has to know what is left out.
  HubTree list_hub(const WaitLimits& wait) {
    return HubApi::list_hub(wait, use_.cache.has_value());
  }

  const HubUse use_;
  HubTree tree_;  // touched only by the thread that lists
  std::atomic<bool> reads_cache_ = false;
};

}  // namespace

std::shared_ptr<Origin> make_hub_origin(std::string name, HubAddress address, HubUse use) {
  return std::make_shared<HubOrigin>(std::move(name), std::move(address), std::move(use));
}

Catalog as_hub_cache(const Catalog& catalog, const Origin& hub) {
  return dynamic_cast<const HubOrigin&>(hub).as_cache(catalog);
}

}  // namespace weightcast
