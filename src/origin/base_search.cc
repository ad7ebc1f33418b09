#include "origin/base_search.h"

#include <algorithm>

#include "base/strings.h"
#include "files/folder_base.h"
#include "files/folder_lock.h"

namespace weightcast {
namespace {

constexpr std::ptrdiff_t kNeighboursEachWay = 128;
constexpr std::size_t kMostNamesOfBase = 2;

class ExportedBase final : public FolderBase {
 public:
  ExportedBase(const std::shared_ptr<const Exports>& exports, const std::string& path)
      : FolderBase(Directory::open(path, ErrorCode::source),
                   [exports](const std::string& file) { return exports->open(file); }),
        in_use_(folder()) {}

 private:
  FolderInUse in_use_;
};

// A group's many connections share one, for as long as any of them lasts.
std::shared_ptr<BaseIndex> index_of(const std::shared_ptr<const FolderBase>& base,
                                    const Exports& exports) {
  struct Shared {
    std::mutex mutex;
    std::map<std::tuple<const Exports*, std::string, std::uint64_t>, std::weak_ptr<BaseIndex>>
        indexes;
  };
  static Shared& shared = *new Shared;  // never freed: threads may outlive main()
  const std::uint64_t inode = base->folder().status("", Links::follow).value_or(Status{}).inode;
  const std::scoped_lock lock(shared.mutex);
  std::erase_if(shared.indexes, [](const auto& item) { return item.second.expired(); });
  auto& known = shared.indexes[{&exports, base->folder().path(), inode}];
  auto index = known.lock();
  if (!index) known = index = std::make_shared<BaseIndex>(base);
  return index;
}

// Nearest by name first, and starting with itself.
std::vector<std::string> neighbours_of(const Exports& exports, const std::string& path) try {
  const std::string above(parent_of(path));
  exports.require_inside(above);
  const std::vector<std::string> names = Directory::open(above, ErrorCode::source).names();
  const std::ptrdiff_t own = std::ranges::lower_bound(names, name_of(path)) - names.begin();
  std::vector<std::string> found;
  for (std::ptrdiff_t step = 0; step <= 2 * kNeighboursEachWay; ++step) {
    const std::ptrdiff_t at = own + (step % 2 == 0 ? step / 2 : -(step + 1) / 2);
    if (at >= 0 && at < std::ssize(names))
      found.push_back(join_path(above, names[static_cast<std::size_t>(at)]));
  }
  return found;
} catch (const Failure&) {
  return {};
}

}  // namespace

std::shared_ptr<BaseIndex> search_base(const std::shared_ptr<const Exports>& exports,
                                       const std::string& root, const BaseSample& sample,
                                       const WaitLimits& wait) {
  const auto using_disk = wait.watchdog.use_disk();
  const auto open = [&](const std::string& path) -> std::shared_ptr<const FolderBase> {
    wait.check();
    wait.watchdog.heartbeat();
    try {
      return std::make_shared<ExportedBase>(
          exports, canonical_path(exports->locate(path), ErrorCode::source));
    } catch (const Failure&) {
      return nullptr;
    }
  };
  const std::string real = canonical_path(root, ErrorCode::source);
  std::vector<std::string> named;
  for (const std::string& name :
       std::span(sample.names).first(std::min(sample.names.size(), kMostNamesOfBase))) {
    named.insert(named.begin(), {join_path(parent_of(real), name_of(name)), name});
  }
  std::vector<std::string> candidates = named;
  std::ranges::copy(neighbours_of(*exports, real), std::back_inserter(candidates));
  // The root may be a folder or a file inside each version's folder.
  for (const std::string& folder : neighbours_of(*exports, std::string(parent_of(real))))
    candidates.insert(candidates.end(), {join_path(folder, name_of(real)), folder});

  for (const std::string& path : candidates) {
    if (auto base = open(path); base && has_sample(*base, sample)) return index_of(base, *exports);
  }
  // A link such as `latest` may lead to the root itself.
  for (const std::string& path : named) {
    if (auto base = open(path); base && base->folder().path() != real)
      return index_of(base, *exports);
  }
  return nullptr;
}

}  // namespace weightcast
