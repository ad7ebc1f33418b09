#include "codec/delta_coder.h"

#include <bitset>

namespace weightcast::codec {

// A segment's first byte is its way, and for numbers 8 times their type.
enum class Way : std::uint8_t { same, stored, compressed, sparse, dense };

namespace {

constexpr std::size_t kJudgedBytes = 32 << 10;  // at a time
constexpr std::size_t kJudgedNumbers = 128;     // of them

bool is_numbers(Way way) { return way >= Way::sparse; }

// Odd, so as not to fall in step with the rows of a matrix.
std::size_t stride_over(std::size_t count) { return (count / kJudgedNumbers) | 1U; }

// Five bits are all of FP16's exponent. In BF16 they change only with every eighth exponent.
bool is_fp16(std::span<const Byte> numbers) {
  std::bitset<32> seen;
  for (std::size_t i = 0, count = numbers.size() / 2; i < count; i += stride_over(count))
    seen.set((numbers[(2 * i) + 1] >> 2U) & 31U);
  return seen.count() > 4;
}

NumberType type_of(Element element, std::span<const Byte> numbers) {
  if (element == Element::float32) return NumberType::fp32;
  if (element != Element::float16) return NumberType::fp8;
  return is_fp16(numbers) ? NumberType::fp16 : NumberType::bf16;
}

// Past a quarter, places cost more than a symbol for every number.
bool few_differ(NumberType type, std::span<const Byte> before, std::span<const Byte> after) {
  return with_numbers(type, [&]<class N>(N) {
    std::size_t looked = 0;
    std::size_t differ = 0;
    for (std::size_t i = 0, count = before.size() / N::kBytes; i < count;
         i += stride_over(count), ++looked)
      differ += N::load(before.data(), i) != N::load(after.data(), i) ? 1U : 0U;
    return 4 * differ < looked;
  });
}

}  // namespace

// The top bytes of numbers stay within one of what they were. Between two unrelated layers, whose
// signs agree half of the time, at most half do.
bool resembles(std::span<const char> base, std::span<const char> bytes) {
  std::array<std::size_t, 4> near{};
  std::size_t looked = 0;
  for (std::size_t i = 0, count = base.size() / 4; i < count; i += stride_over(count), ++looked) {
    for (std::size_t phase = 0; phase < 4; ++phase) {
      const auto step = static_cast<Byte>(base[(4 * i) + phase] - bytes[(4 * i) + phase] + 1);
      near[phase] += step <= 2 ? 1 : 0;
    }
  }
  return 5 * std::ranges::max(near) > 3 * looked;
}

struct DeltaCoder::Segment {
  Way way = Way::same;
  NumberType type = NumberType::fp8;
  std::size_t length = 0;
};

std::vector<DeltaCoder::Segment> DeltaCoder::divide(std::span<const Byte> base,
                                                    std::span<const Byte> chunk,
                                                    std::span<const std::size_t> cuts) {
  std::vector<Segment> segments;
  std::size_t at = 0;
  const auto add = [&](const Segment& next) {
    at += next.length;
    if (!segments.empty() && segments.back().way == next.way && segments.back().type == next.type &&
        (!is_numbers(next.way) ||
         segments.back().length + next.length <= kMostNumbers * bytes_of(next.type))) {
      segments.back().length += next.length;
    } else if (next.length > 0) {
      segments.push_back(next);
    }
  };
  const auto is_same = [&](std::size_t length) {
    return std::memcmp(&base[at], &chunk[at], length) == 0;
  };
  Element element = Element::float16;  // of the last block that was long enough to tell
  while (at < chunk.size()) {
    const auto cut = std::ranges::upper_bound(cuts, at);
    const std::size_t length =
        std::min(kJudgedBytes, (cut == cuts.end() ? chunk.size() : *cut) - at);
    if (is_same(length)) {
      add({.way = Way::same, .length = length});
      continue;
    }
    std::size_t lead = 0;
    if (length >= kShortestSurvey) {
      const Survey found = survey(chunk.subspan(at, length));
      element = found.element;
      lead = found.offset;
    }
    const std::size_t whole = (length - lead) / bytes_of(element) * bytes_of(element);
    const auto before = base.subspan(at + lead, whole);
    const auto after = chunk.subspan(at + lead, whole);
    const NumberType type = type_of(element, after);
    const bool is_sparse = few_differ(type, before, after);
    if (!is_sparse && !resembles(as_chars(before), as_chars(after))) {
      add({.way = Way::stored, .length = length});
      continue;
    }
    add({.way = is_same(lead) ? Way::same : Way::stored, .length = lead});
    add({is_sparse ? Way::sparse : Way::dense, type, whole});
  }
  return segments;
}

std::optional<std::size_t> DeltaCoder::put(const Segment& segment, std::span<const Byte> before,
                                           std::span<const Byte> after, Compressor& compressor,
                                           ByteWriter& out) {
  const ByteWriter start = out;
  const auto begin = [&](Way way, NumberType type = {}) {
    out = start;
    out.put(static_cast<unsigned>(way) + (8 * static_cast<unsigned>(type)), 1);
    out.put_varint(segment.length);
  };
  begin(segment.way, segment.type);
  if (segment.way == Way::same) return 0;
  std::optional<std::size_t> changed;
  if (segment.way == Way::sparse) changed = sparse_.encode(segment.type, before, after, out);
  if (segment.way == Way::dense) changed = dense_.encode(segment.type, before, after, out);
  const std::size_t size =
      changed && !out.failed() ? start.rest().size() - out.rest().size() : SIZE_MAX;
  // Compression seldom gets below a quarter, so a smaller delta is not held against it.
  const auto compressed =
      size > after.size() / 4 ? compressor.compress(as_chars(after)) : std::span<const char>();
  if (changed && size < (compressed.empty() ? after.size() : compressed.size()))
    return *changed * bytes_of(segment.type);
  begin(compressed.empty() ? Way::stored : Way::compressed);
  compressed.empty() ? out.put(after) : out.put_counted(as_unsigned(compressed));
  return std::nullopt;
}

std::optional<Differences> DeltaCoder::encode(std::span<const char> base,
                                              std::span<const char> chunk,
                                              std::span<const std::size_t> cuts,
                                              Compressor& compressor) {
  // Less than this share of a chunk would not pay for the segments' headers.
  constexpr std::size_t kLeastHelp = 64;
  auto before = as_unsigned(base);
  auto after = as_unsigned(chunk);
  const std::vector<Segment> segments = divide(before, after, cuts);
  std::size_t helped = 0;
  for (const Segment& segment : segments) helped += segment.way == Way::stored ? 0 : segment.length;
  if (helped <= chunk.size() / kLeastHelp) return std::nullopt;

  coded_.resize(std::max(coded_.size(), chunk.size()));
  ByteWriter out({coded_.data(), chunk.size()});
  Differences result;
  for (const Segment& segment : segments) {
    const auto changed =
        put(segment, before.first(segment.length), after.first(segment.length), compressor, out);
    if (!changed && segment.way != Way::stored) helped -= segment.length;
    if (segment.way == Way::same) result.same_bytes += segment.length;
    result.changed_bytes += changed.value_or(segment.length);
    before = before.subspan(segment.length);
    after = after.subspan(segment.length);
  }
  if (out.failed() || helped <= chunk.size() / kLeastHelp) return std::nullopt;
  result.coded = as_chars(std::span(coded_).first(chunk.size() - out.rest().size()));
  return result;
}

bool DeltaCoder::apply(std::span<const char> coded, std::span<char> bytes, Compressor& compressor) {
  ByteReader in(as_unsigned(coded));
  while (!bytes.empty()) {
    const std::size_t first = in.get(1);
    const std::size_t length = in.get_varint();
    const auto way = static_cast<Way>(first % 8);
    const auto type = static_cast<NumberType>(first / 8);
    if (in.failed() || way > Way::dense ||
        type > (is_numbers(way) ? NumberType::last : NumberType{}) || length == 0 ||
        length > bytes.size()) {
      return false;
    }
    const std::span<char> segment = std::exchange(bytes, bytes.subspan(length)).first(length);
    const std::span<Byte> numbers = as_writable_unsigned(segment);
    if (way == Way::stored) {
      if (const Byte* const stored = in.take(length)) std::copy_n(stored, length, numbers.data());
    } else if (way == Way::compressed) {
      if (!compressor.decompress(as_chars(in.get_counted()), segment)) return false;
    } else if (is_numbers(way)) {
      if (length % bytes_of(type) != 0 || length > kMostNumbers * bytes_of(type) ||
          !(way == Way::sparse ? sparse_.apply(type, in, numbers)
                               : dense_.apply(type, in, numbers)))
        return false;
    }
  }
  return !in.failed() && in.rest().empty();
}

}  // namespace weightcast::codec
