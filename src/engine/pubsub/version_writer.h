#pragma once

#include <map>

#include "base/thread_pool.h"
#include "live/version.h"
#include "weightcast/tensors.h"

namespace weightcast {

// Makes a Version of the caller's tensors. One that has the name and the size that it had in the
// earlier version takes no new memory, only its differences. That version stays as it is, so a
// writer that is dropped has changed nothing.
class VersionWriter final : public TensorWriter {
 public:
  // `earlier` may be null. `pool` must outlive this.
  VersionWriter(std::shared_ptr<Allocator> allocator, VersionPtr earlier, ThreadPool& pool,
                std::size_t helpers)
      : allocator_(std::move(allocator)),
        earlier_(std::move(earlier)),
        pool_(pool),
        helpers_(helpers) {}

  void add(const Tensor& tensor, const std::optional<std::string>& like) override;
  void append(std::span<const std::byte> given) override;
  void borrow(const Tensor& tensor) override;
  void tie(const std::string& name, const std::string& earlier) override;

  // For any item. Its bytes follow.
  void begin(TableItem item, const std::optional<std::string>& like = {});
  [[nodiscard]] bool has_tensor(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const std::vector<TableItem>& items() const { return items_; }
  // Fills in the table of `info`.
  VersionPtr finish(VersionInfo info);

 private:
  using Revisions = std::vector<std::shared_ptr<Revision>>;

  void end_item();
  void take_chunks(std::span<const char> bytes);
  [[nodiscard]] bool equals_twin(std::span<const char> bytes);
  void store(std::size_t first, std::span<const char> bytes);
  void store_borrowed();
  void find_blocks();

  std::shared_ptr<Allocator> allocator_;
  VersionPtr earlier_;
  ThreadPool& pool_;
  std::size_t helpers_;
  std::vector<TableItem> items_;
  std::vector<Revisions> revisions_;  // by item
  std::map<std::string, std::uint32_t> tensors_;
  std::size_t table_bytes_ = 0;
  struct Borrowed {
    std::shared_ptr<Block> block;
    std::span<const char> bytes;
    std::size_t item = 0;
    std::size_t chunk = 0;  // of that
  };
  std::vector<Borrowed> borrowed_;

  // Of the last item, which is tied for as long as its bytes are those of the other.
  std::vector<std::shared_ptr<Block>> blocks_;
  std::uint64_t taken_ = 0;
  std::vector<char> partial_;  // the start of a chunk, after those bytes
};

// Tensors that have the same address, type and shape are tied. They must outlive the result.
TensorSource source_of(const std::vector<Tensor>& tensors);

}  // namespace weightcast
