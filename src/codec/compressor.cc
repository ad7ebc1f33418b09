#include "codec/compressor.h"

#include <zstd.h>

#include <new>

namespace weightcast::codec {
namespace {

// A segment's first byte. Those of numbers follow the order of Element.
enum SegmentKind : std::uint8_t { kStored, kZstd, kNumbers, kPastLastKind = kNumbers + 4 };

constexpr std::size_t kLengthBytes = 4;

// As shares of the plain bytes: the least saving for which a chunk is coded, and the least by which
// zstd, which is ten times slower, has to beat the planes.
constexpr double kLeastSaving = 0.02;
constexpr double kLeastLeadOfZstd = 0.04;

constexpr int kZstdLevel = 1;
constexpr std::size_t kZstdTrialBytes = 4 << 10;

double share(std::size_t part, std::size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::span<const Byte> first_block(std::span<const Byte> rest) {
  return rest.first(std::min(rest.size(), kLongestPlanes));
}

// A tail too short to tell is stored.
Survey survey_start(std::span<const Byte> rest) {
  return rest.size() < kShortestSurvey ? Survey{} : survey(first_block(rest));
}

// The first block, and those after it that are of the same kind.
std::span<const Byte> first_run(Survey::Kind kind, std::span<const Byte> rest) {
  std::size_t length = first_block(rest).size();
  while (length < rest.size() && survey_start(rest.subspan(length)).kind == kind)
    length += first_block(rest.subspan(length)).size();
  return rest.first(length);
}

void put_header(unsigned kind, std::size_t plain_length, ByteWriter& out) {
  out.put(kind, 1);
  out.put(plain_length, kLengthBytes);
}

std::size_t put_stored(std::span<const Byte> plain, ByteWriter& out) {
  put_header(kStored, plain.size(), out);
  out.put(plain);
  return plain.size();
}

Element element_of_bytes(std::span<const Byte> block) {
  const Histogram histogram = Histogram::of(block);
  return plan_tiers(histogram.rotated()).bits < plan_tiers(histogram).bits ? Element::float8
                                                                           : Element::int8;
}

}  // namespace

void Compressor::Free::operator()(ZSTD_CCtx* context) const { ZSTD_freeCCtx(context); }
void Compressor::Free::operator()(ZSTD_DCtx* context) const { ZSTD_freeDCtx(context); }

std::span<const char> Compressor::compress(std::span<const char> chunk) {
  auto rest = as_unsigned(chunk);
  // Noise is not even copied.
  Survey found = survey_start(rest);
  if (found.kind == Survey::Kind::noise && first_run(found.kind, rest).size() == rest.size())
    return {};

  if (coded_.size() < chunk.size()) coded_.resize(chunk.size());
  const auto room = std::span(coded_).first(
      static_cast<std::size_t>(static_cast<double>(chunk.size()) * (1 - kLeastSaving)));
  ByteWriter out(room);
  out.put(kFormatVersion, 1);
  beats_zstd_.reset();
  for (; !rest.empty() && !out.failed(); found = survey_start(rest)) {
    if (found.kind == Survey::Kind::noise) {
      rest = rest.subspan(put_stored(first_run(found.kind, rest), out));
    } else {
      rest = rest.subspan(found.kind == Survey::Kind::floats ? put_numbers(found, rest, out)
                                                             : put_other(found, rest, out));
    }
  }
  if (out.failed()) return {};
  return as_chars(room.first(room.size() - out.rest().size()));
}

std::size_t Compressor::put_numbers(const Survey& found, std::span<const Byte> rest,
                                    ByteWriter& out) {
  if (found.offset > 0) put_stored(rest.first(found.offset), out);
  auto block = first_block(rest.subspan(found.offset));
  block = block.first(block.size() - (block.size() % bytes_of(found.element)));
  put_header(kNumbers + static_cast<unsigned>(found.element), block.size(), out);
  planes_.encode(found.element, found.noisy_planes, block, out,
                 first_block(rest.subspan(found.offset + block.size())));
  return found.offset + block.size();
}

// These may be small numbers or text, so the planes and zstd both get a try.
std::size_t Compressor::put_other(Survey found, std::span<const Byte> rest, ByteWriter& out) {
  if (beats_zstd_ && bytes_of(*beats_zstd_) == bytes_of(found.element)) {
    found.element = *beats_zstd_;
    return put_numbers(found, rest, out);
  }
  const auto block = first_block(rest);
  std::array<Byte, kZstdTrialBytes> trial;  // NOLINT(*-member-init): only written to
  const std::size_t tried = std::min(block.size(), trial.size());
  const auto sample = block.subspan((block.size() - tried) / 2, tried);
  const double by_zstd = share(run_zstd(sample, trial).value_or(tried), tried);

  if (found.element == Element::int8) found.element = element_of_bytes(block);
  const ByteWriter before = out;
  const std::size_t taken = put_numbers(found, rest, out);
  const double by_planes =
      out.failed() ? 1 : share(before.rest().size() - out.rest().size(), taken);
  if (by_planes < std::min(1.0, by_zstd + kLeastLeadOfZstd)) {
    // On zeros and the like both do well, which says nothing of the next block.
    if (by_zstd > kLeastLeadOfZstd) beats_zstd_ = found.element;
    return taken;
  }
  out = before;
  return by_zstd + kLeastLeadOfZstd > 1 ? put_stored(block, out)
                                        : put_zstd(first_run(found.kind, rest), out);
}

std::size_t Compressor::put_zstd(std::span<const Byte> plain, ByteWriter& out) {
  put_header(kZstd, plain.size(), out);
  ByteWriter length = out;
  out.take(kLengthBytes);
  // If there is no room, asking for more than there is ends the chunk.
  const std::size_t size = run_zstd(plain, out.rest()).value_or(out.rest().size() + 1);
  length.put(size, kLengthBytes);
  out.take(size);
  return plain.size();
}

std::optional<std::size_t> Compressor::run_zstd(std::span<const Byte> plain, std::span<Byte> out) {
  if (!zstd_compressor_) zstd_compressor_.reset(ZSTD_createCCtx());
  if (!zstd_compressor_) throw std::bad_alloc();
  const std::size_t size = ZSTD_compressCCtx(zstd_compressor_.get(), out.data(), out.size(),
                                             plain.data(), plain.size(), kZstdLevel);
  return ZSTD_isError(size) != 0 ? std::nullopt : std::optional(size);
}

bool Compressor::decompress(std::span<const char> coded, std::span<char> chunk) {
  ByteReader in(as_unsigned(coded));
  ByteWriter out(as_writable_unsigned(chunk));
  if (in.get(1) != kFormatVersion) return false;
  while (!out.rest().empty()) {
    const std::size_t kind = in.get(1);
    const std::size_t length = in.get(kLengthBytes);
    if (kind >= kPastLastKind || length == 0 || length > out.rest().size()) return false;
    const std::span plain(out.take(length), length);
    if (kind == kStored) {
      if (const Byte* const stored = in.take(length)) std::copy_n(stored, length, plain.data());
    } else if (kind == kZstd ? !get_zstd(in, plain)
                             : !planes_.decode(static_cast<Element>(kind - kNumbers), in, plain)) {
      return false;
    }
  }
  return !in.failed() && in.rest().empty();
}

bool Compressor::get_zstd(ByteReader& in, std::span<Byte> plain) {
  const std::size_t size = in.get(kLengthBytes);
  const Byte* const frame = in.take(size);
  // One frame of today's format decodes in place. The library may also know formats from before
  // 2016, whose decoders allocate as the input says.
  if (in.failed() || ByteReader({frame, size}).get(4) != ZSTD_MAGICNUMBER ||
      ZSTD_findFrameCompressedSize(frame, size) != size) {
    return false;
  }
  if (!zstd_decompressor_) zstd_decompressor_.reset(ZSTD_createDCtx());
  if (!zstd_decompressor_) throw std::bad_alloc();
  return ZSTD_decompressDCtx(zstd_decompressor_.get(), plain.data(), plain.size(), frame, size) ==
         plain.size();
}

}  // namespace weightcast::codec
