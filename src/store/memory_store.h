#pragma once

#include <map>
#include <mutex>
#include <set>

#include "store/store.h"

namespace weightcast {

// A tree of files in memory. Stores that are given the same one share it, as members share a
// folder on a disk. Thread-safe.
class MemoryFolder {
 public:
  // By relative path. Content never changes, so a copy of this is one version of the tree.
  using Files = std::map<std::string, std::shared_ptr<const std::string>>;

  // `id` tells it from every other folder in the group.
  MemoryFolder(std::string name, std::uint64_t id, Files files = {})
      : path(std::move(name)), identity{.inode = id}, files_(std::move(files)) {}

  [[nodiscard]] Files files() const;
  // Null if there is none.
  [[nodiscard]] std::shared_ptr<const std::string> find(const std::string& file) const;
  // In one step.
  void update(const std::function<void(Files&)>& change);

  const std::string path;
  const FileIdentity identity;

 private:
  friend class MemoryStore;
  mutable std::mutex mutex_;
  Files files_;
  std::map<std::uint64_t, std::set<Rank>> marks_;  // by job
};

// It shows the folder as that is at each call.
std::shared_ptr<const Base> as_base(std::shared_ptr<const MemoryFolder> folder);

// Keeps nothing of a transfer that does not finish, and has no links, modes or empty folders.
class MemoryStore : public Store {
 public:
  // Any may be null for a member that has no use for it, and they may be the same.
  MemoryStore(Rank rank, std::shared_ptr<MemoryFolder> source,
              std::shared_ptr<MemoryFolder> destination,
              const std::shared_ptr<MemoryFolder>& base = nullptr);

  void describe(msg::Begin& begin, bool offers) override;
  [[nodiscard]] std::shared_ptr<const Base> base() const override { return base_; }
  Listing list(IoWatchdog& watchdog, const Warn& warn) override;
  msg::Marked mark(const msg::Mark& order, std::uint64_t job, IoWatchdog& watchdog,
                   const Warn& warn) override;
  msg::Looked look() override;
  std::unique_ptr<ChunkSink> open_sink(const Orders& orders, const Layout& layout,
                                       const DigestTable& digests, IoWatchdog& watchdog) override;
  void confirm(const msg::Confirm& confirm, IoWatchdog& watchdog) override;
  std::optional<Error> commit(IoWatchdog& /*watchdog*/) override { return std::nullopt; }
  void close(bool keep, IoWatchdog& watchdog) override;
  void undo_mark() override {}

 private:
  Rank rank_;
  std::shared_ptr<MemoryFolder> source_;
  std::shared_ptr<MemoryFolder> destination_;
  std::shared_ptr<const Base> base_;
  msg::Terms terms_;
  bool in_place_ = false;
  std::uint64_t job_ = 0;
};

}  // namespace weightcast
