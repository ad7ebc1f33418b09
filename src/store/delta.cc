#include "store/delta.h"

#include <algorithm>

#include "base/codec.h"
#include "core/limits.h"

namespace weightcast {
namespace {

constexpr std::size_t kMostOpenBaseFiles = 4;

// The parts of a file's spans that lie in a chunk, with their offsets in it.
std::vector<BaseSpan> spans_within(const std::vector<BaseSpan>& spans, const NewChunk& chunk) {
  const auto end_of = [](const BaseSpan& span) { return span.offset + span.length; };
  const std::uint64_t end = chunk.offset + chunk.bytes.size();
  std::vector<BaseSpan> within;
  for (auto span = std::ranges::upper_bound(spans, chunk.offset, {}, end_of);
       span != spans.end() && span->offset < end; ++span) {
    const std::uint64_t start = std::max(span->offset, chunk.offset);
    within.push_back({start - chunk.offset, std::min(end_of(*span), end) - start, span->file,
                      span->from + (start - span->offset)});
  }
  return within;
}

std::vector<BaseSpan> joined(const std::vector<BaseSpan>& spans) {
  std::vector<BaseSpan> result;
  for (const BaseSpan& span : spans) {
    BaseSpan* const last = result.empty() ? nullptr : &result.back();
    if (last != nullptr && last->file == span.file && last->offset + last->length == span.offset &&
        last->from + last->length == span.from) {
      last->length += span.length;
    } else {
      result.push_back(span);
    }
  }
  return result;
}

}  // namespace

std::string DeltaPreface::encoded() const {
  Encoder out;
  out.put_fixed(kVersion, 1);
  for (const std::size_t number : {same_bytes, changed_bytes, body_bytes, spans.size()})
    out.put(number);
  for (std::uint64_t end = 0; const BaseSpan& span : spans) {
    const bool is_elsewhere = span.file != BaseSpan::kSamePath;
    out.put(span.offset - std::exchange(end, span.offset + span.length));
    out.put(span.length);
    out.put((2 * span.from) + (is_elsewhere ? 1 : 0));
    if (is_elsewhere) out.put_fixed(span.file, 8);
  }
  out.put_fixed(base_digest, 8);
  return out.take();
}

std::optional<DeltaPreface> DeltaPreface::of(std::span<const char> delta,
                                             std::size_t chunk_bytes) try {
  Decoder in({delta.data(), delta.size()});
  if (in.get_fixed(1) != kVersion) return std::nullopt;
  DeltaPreface preface{.same_bytes = in.get_unsigned(chunk_bytes)};
  preface.changed_bytes = in.get_unsigned(chunk_bytes - preface.same_bytes);
  preface.body_bytes = in.get_unsigned(chunk_bytes);
  for (std::uint64_t end = 0, left = in.get_unsigned(kMostSpans); left > 0; --left) {
    BaseSpan& span = preface.spans.emplace_back();
    span.offset = end + in.get_unsigned(chunk_bytes - end);
    span.length = in.get_unsigned(chunk_bytes - span.offset);
    const std::uint64_t from = in.get_unsigned(2 * limits::kTotalBytes);
    span.from = from / 2;
    if (from % 2 != 0) span.file = in.get_fixed(8);
    end = span.offset + span.length;
  }
  preface.base_digest = in.get_fixed(8);
  preface.body = in.rest();
  return preface;
} catch (const Failure&) {
  return std::nullopt;
}

ByteCount traffic_of_delta(std::span<const char> delta, std::size_t chunk_bytes) {
  const auto preface = DeltaPreface::of(delta, chunk_bytes);
  if (!preface) return {.wire = delta.size()};
  const std::size_t preface_bytes =
      preface->spans.empty() ? 0 : delta.size() - preface->body.size();
  return {.plain = chunk_bytes - preface->same_bytes,
          .wire = preface_bytes + preface->body_bytes,
          .unchanged = chunk_bytes - preface->same_bytes - preface->changed_bytes,
          .reused = preface->same_bytes};
}

void DeltaCursor::turn_to(const std::shared_ptr<BaseIndex>& base, const std::string& path) {
  if (base == base_ && path == path_) return;
  base_ = base;
  path_ = path;
  tensors_.reset();
  open_files_.clear();
}

const ReadableFile* DeltaCursor::open(std::uint64_t file) {
  if (!open_files_.contains(file)) {
    if (open_files_.size() == kMostOpenBaseFiles) open_files_.clear();
    open_files_[file] = base_->open(path_, file);
  }
  return open_files_[file].get();
}

// Zeros lie between the spans.
bool DeltaCursor::gather(const std::vector<BaseSpan>& spans, std::span<char> out) {
  std::size_t end = 0;
  for (const BaseSpan& span : spans) {
    std::fill_n(out.data() + end, span.offset - end, 0);
    const ReadableFile* const file = open(span.file);
    if (file == nullptr || !file->read(span.from, out.subspan(span.offset, span.length)))
      return false;
    end = span.offset + span.length;
  }
  std::fill_n(out.data() + end, out.size() - end, 0);
  return true;
}

// From two small reads.
bool DeltaCursor::seems_related(const std::vector<BaseSpan>& spans, std::span<const char> bytes) {
  constexpr std::uint64_t kProbeBytes = 1024;
  if (spans.empty()) return false;
  const BaseSpan& longest = *std::ranges::max_element(spans, {}, &BaseSpan::length);
  std::vector<char> probe(std::min(kProbeBytes, longest.length));
  return std::ranges::any_of(std::array{1U, 3U}, [&](unsigned quarters) {
    const std::uint64_t at = (longest.length - probe.size()) * quarters / 4;
    return gather({{0, probe.size(), longest.file, longest.from + at}}, probe) &&
           codec::resembles(probe, bytes.subspan(longest.offset + at, probe.size()));
  });
}

std::vector<BaseSpan> DeltaCursor::find_spans(const NewChunk& chunk) {
  // A relay may not hold the header yet, and then tries again with the next chunk.
  if (!tensors_ && is_named_as_safetensors(path_)) tensors_ = base_->match(path_, chunk.file);
  if (tensors_ && !tensors_->empty()) return spans_within(*tensors_, chunk);

  const ReadableFile* const old = open(BaseSpan::kSamePath);
  if (old == nullptr || old->size() == 0) return {};
  const std::uint64_t size = chunk.file.size();
  const std::uint64_t common = std::min(old->size(), size);
  auto from_start = spans_within({{.length = common}}, chunk);
  if (old->size() == size || seems_related(from_start, chunk.bytes)) return from_start;
  // torch.save puts its pickle first, so all tensors move when that grows.
  auto from_end = spans_within(
      {{.offset = size - common, .length = common, .from = old->size() - common}}, chunk);
  return seems_related(from_end, chunk.bytes) ? from_end : from_start;
}

std::span<const char> DeltaCursor::make(const std::shared_ptr<BaseIndex>& base,
                                        const NewChunk& chunk, codec::Compressor& compressor,
                                        bool estimate) {
  turn_to(base, chunk.path);
  const std::vector<BaseSpan> spans = find_spans(chunk);
  // So a base that does not help is hardly read.
  if (spans.empty() || (last_was_unrelated_ && !seems_related(spans, chunk.bytes))) return {};
  DeltaPreface preface{.spans = joined(spans)};
  base_bytes_.resize(chunk.bytes.size());
  if (preface.spans.size() > DeltaPreface::kMostSpans || !gather(preface.spans, base_bytes_))
    return {};
  preface.base_digest = digest_of(base_bytes_).low;
  std::vector<std::size_t> cuts;
  for (const BaseSpan& span : spans)
    cuts.insert(cuts.end(), {span.offset, span.offset + span.length});
  const auto differences = coder_.encode(base_bytes_, chunk.bytes, cuts, compressor);
  last_was_unrelated_ = !differences;
  if (!differences) return {};

  preface.same_bytes = differences->same_bytes;
  preface.changed_bytes = differences->changed_bytes;
  preface.body_bytes = differences->coded.size();
  made_ = preface.encoded();
  if (made_.size() + preface.body_bytes >= chunk.bytes.size()) return {};
  if (!estimate) made_.append(differences->coded.data(), differences->coded.size());
  return made_;
}

std::span<const char> DeltaCursor::estimate_without_base(std::size_t chunk_bytes,
                                                         std::size_t wire_bytes) {
  return made_ = DeltaPreface{.changed_bytes = chunk_bytes, .body_bytes = wire_bytes}.encoded();
}

bool DeltaCursor::read_base(const std::shared_ptr<BaseIndex>& base, const std::string& path,
                            const DeltaPreface& preface, std::span<char> chunk) {
  turn_to(base, path);
  return base && gather(preface.spans, chunk) && digest_of(chunk).low == preface.base_digest;
}

}  // namespace weightcast
