#include "origin/web/hub_cache.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

// With more, a snapshot counts as one from which files have been removed.
constexpr std::size_t kMostLeftOut = 10'000;
constexpr std::size_t kLongestCacheRecord = 256 << 20;

std::string record_path(const std::string& commit, std::size_t count) {
  return fmt::format("{}/{}-{}", kHubRecords, commit, count);
}

ListedFile literal_file(std::string path, const std::string& content) {
  return {std::move(path),
          {.version = content, .size = content.size(), .access = Pin::Access::literal}};
}

// Empty if there is no such file.
std::string read_cache_record(const std::string& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable)) return {};
  return read_small_file(path, kLongestCacheRecord, ErrorCode::source, "the Hugging Face cache");
}

struct CommitRecord {
  std::set<std::string> paths;  // some of the commit's files
  std::size_t count = 0;        // of all; 0 if that is unknown
};

// By our record, and by the listing that newer clients keep.
CommitRecord read_records(const std::string& folder, const std::string& commit) {
  CommitRecord record;
  for (const std::string& name : names_in_folder(join_path(folder, kHubRecords))) {
    if (name.starts_with(commit + "-"))
      record.count = parse_unsigned(name.substr(commit.size() + 1)).value_or(0);
  }
  const std::string ours = read_cache_record(join_path(folder, record_path(commit, record.count)));
  for (const std::string_view path : split(ours, '\n')) {
    if (!path.empty()) record.paths.emplace(path);
  }
  const auto theirs = nlohmann::json::parse(
      read_cache_record(fmt::format("{}/trees/{}.json", folder, commit)), nullptr, false);
  if (theirs.contains("files") && theirs["files"].is_object()) {
    for (const auto& [path, facts] : theirs["files"].items()) record.paths.insert(path);
    record.count = theirs["files"].size();
  }
  return record;
}

// A blob is named by its hash. A cache that was copied without its links has only the files.
StatedHash hash_by_blob_name(const std::filesystem::path& link, const std::string& commit) {
  constexpr std::size_t kSha1Digits = 40;
  std::error_code no_link;
  const std::filesystem::path blob = std::filesystem::read_symlink(link, no_link);
  const std::string name = blob.filename();
  // With SHA-256 commits, the name does not tell which of the two hashes it is.
  if (blob.parent_path().filename() != "blobs" || !is_commit(name) || commit.size() != kSha1Digits)
    return {};
  return {name.size() == kSha1Digits ? StatedHash::Kind::git_blob : StatedHash::Kind::sha256, name};
}

std::optional<HubTree> find_cached_commit(const std::string& folder, HubAddress address) {
  for (;; address = address.with_longer_revision()) {
    const std::string commit =
        is_commit(address.revision)
            ? address.revision
            : std::string(trim(read_cache_record(folder + "/refs/" + address.revision)));
    std::error_code unreadable;
    if (is_commit(commit) &&
        std::filesystem::is_directory(fmt::format("{}/snapshots/{}", folder, commit), unreadable)) {
      return HubTree{.address = address, .commit = commit};
    }
    if (address.path.empty()) return std::nullopt;
  }
}

// False if files are missing that no record names.
bool list_cached_files(const std::string& folder, HubTree& tree, IoWatchdog& watchdog) {
  namespace fs = std::filesystem;
  const std::string snapshot = fmt::format("{}/snapshots/{}", folder, tree.commit);
  auto [absent, count] = read_records(folder, tree.commit);
  tree.knows_all = count > 0;
  std::error_code error;
  for (fs::recursive_directory_iterator item(snapshot, error), end; item != end;
       item.increment(error)) {
    watchdog.step();
    const std::string path = item->path().lexically_relative(snapshot);
    struct stat raw{};
    if (::stat(item->path().c_str(), &raw) != 0) absent.insert(path);
    if (!S_ISREG(raw.st_mode)) continue;
    absent.erase(path);
    const StatedHash hash = hash_by_blob_name(item->path(), tree.commit);
    tree.files.push_back({.path = path,
                          .pin = {.key = tree.commit + "/" + path,
                                  .version = hash.hex,
                                  .size = static_cast<std::uint64_t>(raw.st_size),
                                  .by_content = !hash.hex.empty()},
                          .mtime_ns = raw.st_mtim.tv_sec * 1'000'000'000,
                          .hash = hash});
  }
  if (error) fail_system(ErrorCode::source, error.value(), "list the folder", snapshot);
  tree.absent.assign(absent.begin(), absent.end());
  return tree.files.size() + absent.size() >= count;
}

}  // namespace

bool is_commit(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::optional<HubTree> read_snapshot(const std::string& folder, const HubAddress& address,
                                     IoWatchdog& watchdog) {
  auto tree = find_cached_commit(folder, address);
  return tree && list_cached_files(folder, *tree, watchdog) ? std::move(tree) : std::nullopt;
}

Catalog lay_out_as_cache(const Catalog& catalog, const HubTree& tree, const std::string& origin) {
  std::vector<ListedFile> files;
  std::map<std::string, EntryId> blobs;
  std::set<std::string_view> taken;
  for (EntryId id = 0; id < catalog.manifest.size(); ++id) {
    const Entry& entry = catalog.manifest[id];
    if (entry.kind != EntryKind::file) continue;
    const Pin& pin = catalog.replicas.front().pins[id];
    taken.insert(pin.key);
    const std::string in_snapshot = "snapshots/" + pin.key;
    const std::string blob = pin.by_content ? "blobs/" + pin.version : in_snapshot;
    if (blobs.emplace(blob, id).second)
      files.push_back({blob, pin, entry.attributes.mtime_ns, catalog.hashes[id]});
    if (blob == in_snapshot) continue;
    std::string up;
    for (std::size_t depth = split(pin.key, '/').size(); depth > 0; --depth) up += "../";
    files.push_back(
        {.path = in_snapshot, .mtime_ns = entry.attributes.mtime_ns, .target = up + blob});
  }
  std::vector<std::string> left_out = tree.absent;
  for (const ListedFile& file : tree.files) {
    if (!taken.contains(file.pin.key)) left_out.push_back(file.path);
  }
  std::ranges::sort(left_out);
  left_out.resize(std::min(left_out.size(), kMostLeftOut));
  std::string record;
  for (const std::string& path : left_out) record += path + "\n";
  if (tree.knows_all && !files.empty())
    files.push_back(
        literal_file(record_path(tree.commit, tree.files.size() + tree.absent.size()), record));
  if (tree.address.revision != tree.commit && !files.empty())
    files.push_back(literal_file("refs/" + tree.address.revision, tree.commit));

  Catalog cache = catalog_of(std::move(files), {}, origin);
  cache.revision = catalog.revision;
  cache.replicas.resize(catalog.replicas.size(), cache.replicas.front());
  for (std::size_t i = 0; i < catalog.replicas.size(); ++i) {
    cache.replicas[i].source = catalog.replicas[i].source;
    for (const auto& [blob, id] : blobs)
      cache.replicas[i].pins[cache.manifest.find(blob).value_or(0)] = catalog.replicas[i].pins[id];
  }
  return cache;
}

}  // namespace weightcast
