// A chunk as a delta: a preface that says which bytes of the base it stands on, and then its
// differences from those. docs/delta-format.md has the format.
#pragma once

#include "codec/delta_coder.h"
#include "core/batch.h"
#include "store/base_index.h"

namespace weightcast {

struct DeltaPreface {
  static constexpr std::uint8_t kVersion = 1;
  static constexpr std::size_t kMostSpans = 4096;

  // Nothing unless `delta`, which may be anything, starts with one for a chunk of this length.
  static std::optional<DeltaPreface> of(std::span<const char> delta, std::size_t chunk_bytes);
  [[nodiscard]] std::string encoded() const;

  std::size_t same_bytes = 0;  // see codec::Differences
  std::size_t changed_bytes = 0;
  std::size_t body_bytes = 0;
  std::vector<BaseSpan> spans;  // their offsets are in the chunk
  std::uint64_t base_digest = 0;
  std::span<const char> body;  // what follows. In an estimate, nothing does
};

// The chunk of which a delta is made.
struct NewChunk {
  const std::string& path;
  const ReadableFile& file;  // for its header
  std::uint64_t offset = 0;
  std::span<const char> bytes;
};

// Makes and applies deltas, and keeps what one thread can use again: open files of the base, and
// where the tensors of the last file lie in them. Its calls block.
class DeltaCursor {
 public:
  // Empty if the base does not help. The result lasts until the next call. An estimate is only a
  // preface, with `body_bytes` as they would be.
  std::span<const char> make(const std::shared_ptr<BaseIndex>& base, const NewChunk& chunk,
                             codec::Compressor& compressor, bool estimate);
  // The estimate for a chunk that would travel in so many bytes without a base.
  std::span<const char> estimate_without_base(std::size_t chunk_bytes, std::size_t wire_bytes);

  // Fills `chunk` with the bytes that the delta stands on. False if this base has others.
  [[nodiscard]] bool read_base(const std::shared_ptr<BaseIndex>& base, const std::string& path,
                               const DeltaPreface& preface, std::span<char> chunk);
  // After that. False if it is damaged.
  [[nodiscard]] bool apply(const DeltaPreface& preface, std::span<char> chunk,
                           codec::Compressor& compressor) {
    return coder_.apply(preface.body, chunk, compressor);
  }

 private:
  void turn_to(const std::shared_ptr<BaseIndex>& base, const std::string& path);
  const ReadableFile* open(std::uint64_t file);
  bool gather(const std::vector<BaseSpan>& spans, std::span<char> out);
  std::vector<BaseSpan> find_spans(const NewChunk& chunk);
  bool seems_related(const std::vector<BaseSpan>& spans, std::span<const char> bytes);

  std::shared_ptr<BaseIndex> base_;
  std::string path_;
  std::optional<std::vector<BaseSpan>> tensors_;  // of the file at `path_`
  std::map<std::uint64_t, std::unique_ptr<ReadableFile>> open_files_;
  bool last_was_unrelated_ = false;
  codec::DeltaCoder coder_;
  std::vector<char> base_bytes_;
  std::string made_;
};

// What a chunk of this length counts as, if it travels as this delta.
ByteCount traffic_of_delta(std::span<const char> delta, std::size_t chunk_bytes);

}  // namespace weightcast
