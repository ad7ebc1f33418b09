#include "checking_sink.h"

#include <stdexcept>

namespace weightcast::sim {
namespace {

class CheckingSink final : public ChunkSink {
 public:
  CheckingSink(const Layout& layout, const MemoryFolder::Files& content, MemoryFolder& destination)
      : layout_(layout),
        content_(content),
        destination_(destination),
        held_(layout.chunk_count()) {}

  [[nodiscard]] bool has_in_place(EntryId /*entry*/) const override { return false; }
  [[nodiscard]] std::size_t candidates(ChunkId /*chunk*/) const override { return 0; }
  [[nodiscard]] bool has_only_base(ChunkId /*chunk*/) const override { return true; }
  std::optional<Content> read_candidate(ChunkId /*chunk*/, std::size_t /*candidate*/,
                                        std::span<char> /*buffer*/,
                                        Cursor& /*cursor*/) const override {
    return std::nullopt;
  }
  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t> /*candidate*/,
             Cursor& /*cursor*/) override {
    if (std::string_view(bytes.data(), bytes.size()) != right_bytes(chunk))
      throw std::logic_error("a wrong chunk was written");
    return held_.insert(chunk);
  }
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& /*cursor*/) const override {
    if (!held_.contains(chunk)) throw std::logic_error("a chunk was read before it was written");
    return {buffer.first(right_bytes(chunk).copy(buffer.data(), buffer.size()))};
  }
  std::optional<Content> read_copy(ChunkId /*chunk*/, std::span<char> /*buffer*/,
                                   Cursor& /*cursor*/) const override {
    return std::nullopt;
  }
  bool spool(ChunkId /*chunk*/, std::span<const char> /*delta*/) override { return false; }
  std::span<char> read_spooled(ChunkId /*chunk*/, std::span<char> /*buffer*/) const override {
    return {};
  }
  void finish(EntryId /*entry*/, Cursor& /*cursor*/, IoWatchdog& /*watchdog*/) override {}
  msg::Published publish(std::size_t /*most_change_bytes*/, IoWatchdog& /*watchdog*/) override {
    if (held_.size() < layout_.chunk_count()) throw std::logic_error("half a copy was published");
    destination_.update([&](MemoryFolder::Files& files) { files = content_; });
    return {};
  }

 private:
  [[nodiscard]] std::string_view right_bytes(ChunkId chunk) const {
    const Extent extent = layout_.extent(chunk);
    return std::string_view(*content_.at(layout_.manifest()[extent.entry].path))
        .substr(extent.offset, extent.length);
  }

  const Layout& layout_;
  const MemoryFolder::Files& content_;
  MemoryFolder& destination_;
  IndexSet held_;
};

}  // namespace

std::unique_ptr<ChunkSink> make_checking_sink(const Layout& layout,
                                              const MemoryFolder::Files& content,
                                              MemoryFolder& destination) {
  return std::make_unique<CheckingSink>(layout, content, destination);
}

}  // namespace weightcast::sim
