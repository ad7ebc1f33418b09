// The kernels in Highway's portable SIMD. Highway includes this file once for each instruction set.
#include <bit>
#include <cstring>
#include <utility>

#include "codec/kernels.h"
#include "codec/steps.h"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/simd_kernels.cc"
#define HWY_IS_DEBUG_BUILD 0  // its assertions would need its library
#define HWY_WANT_AVX3_DL
#define HWY_COMPILE_ALL_ATTAINABLE  // whatever -march says
#define WEIGHTCAST_SIMD_TARGETS (HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL | HWY_NEON)
#define HWY_DISABLED_TARGETS (~(WEIGHTCAST_SIMD_TARGETS | HWY_EMU128 | HWY_SCALAR))
#endif
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#if HWY_TARGET & WEIGHTCAST_SIMD_TARGETS
HWY_BEFORE_NAMESPACE();
namespace weightcast::codec::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<Byte> kBytes;
constexpr hn::Repartition<std::uint16_t, decltype(kBytes)> kWords;
constexpr std::size_t kLanes = hn::MaxLanes(kBytes);
static_assert(kLanes <= kOverrun && std::endian::native == std::endian::little);

using Vector = hn::Vec<decltype(kBytes)>;
using Mask = hn::Mask<decltype(kBytes)>;

HWY_INLINE Vector load(const Byte* from) { return hn::LoadU(kBytes, from); }
HWY_INLINE void store(Vector vector, Byte* to) { hn::StoreU(vector, kBytes, to); }
HWY_INLINE Vector splat(unsigned value) { return hn::Set(kBytes, static_cast<Byte>(value)); }
HWY_INLINE Vector load_table(const Table& table) {
  alignas(16) const Table aligned = table;
  return hn::LoadDup128(kBytes, aligned.data());
}

// Left, or right if negative. x86 has no shift of bytes, so bits come in from the neighbour, and
// the caller has to mask them.
template <int Bits>
HWY_INLINE Vector shift(Vector vector) {
  const auto words = hn::BitCast(kWords, vector);
  if constexpr (Bits >= 0) {
    return hn::BitCast(kBytes, hn::ShiftLeft<Bits>(words));
  } else {
    return hn::BitCast(kBytes, hn::ShiftRight<-Bits>(words));
  }
}

// The bits of `mask` from `chosen`, and the others from `rest`.
HWY_INLINE Vector blend_bits(unsigned mask, Vector chosen, Vector rest) {
  return hn::OrAnd(hn::AndNot(splat(mask), rest), splat(mask), chosen);
}

// A loop that must not overrun does its last step over bytes that it has done before.
HWY_INLINE std::size_t within(std::size_t at, std::size_t count) {
  return HWY_MIN(at, count - kLanes);
}

// ---- Planes ----

struct Pair {
  Vector low;
  Vector high;
};

HWY_INLINE Pair unzip(Vector first, Vector second) {
  return {hn::ConcatEven(kBytes, second, first), hn::ConcatOdd(kBytes, second, first)};
}

HWY_INLINE Pair gather_exponent(Pair top) {
  return {blend_bits(0x80, top.high, top.low),
          hn::OrAnd(hn::Add(top.high, top.high), shift<-7>(top.low), splat(1))};
}

HWY_INLINE Pair scatter_exponent(Pair top) {
  return {blend_bits(0x80, shift<7>(top.high), top.low),
          blend_bits(0x80, top.low, shift<-1>(top.high))};
}

template <Element Kind>
void split_as(const Byte* bytes, std::size_t count, Byte* const* planes) {
  std::array<Byte*, bytes_of(Kind)> to{};
  std::memcpy(to.data(), planes, sizeof to);  // so that no store can change them
  for (std::size_t next = 0; next < count; next += kLanes) {
    const std::size_t i = within(next, count);
    const Byte* const from = bytes + (i * to.size());
    if constexpr (Kind == Element::int8) {
      store(load(from), to[0] + i);
    } else if constexpr (Kind == Element::float8) {
      store(blend_bits(1, shift<-7>(load(from)), shift<1>(load(from))), to[0] + i);
    } else {
      Pair top = unzip(load(from), load(from + kLanes));
      if constexpr (Kind == Element::float32) {
        const Pair more = unzip(load(from + (2 * kLanes)), load(from + (3 * kLanes)));
        const Pair even = unzip(top.low, more.low);
        const Pair odd = unzip(top.high, more.high);
        store(even.low, to[0] + i);
        store(odd.low, to[1] + i);
        top = {even.high, odd.high};
      }
      top = gather_exponent(top);
      store(top.low, to[to.size() - 2] + i);
      store(top.high, to[to.size() - 1] + i);
    }
  }
}

template <Element Kind>
void join_as(const Byte* const* planes, std::size_t count, Byte* bytes) {
  std::array<const Byte*, bytes_of(Kind)> from{};
  std::memcpy(from.data(), planes, sizeof from);
  for (std::size_t next = 0; next < count; next += kLanes) {
    const std::size_t i = within(next, count);
    Byte* const to = bytes + (i * from.size());
    const Vector last = load(from.back() + i);
    if constexpr (Kind == Element::int8) {
      store(last, to);
    } else if constexpr (Kind == Element::float8) {
      store(blend_bits(0x80, shift<7>(last), shift<-1>(last)), to);
    } else {
      const Pair top = scatter_exponent({load(from[from.size() - 2] + i), last});
      if constexpr (Kind == Element::float16) {
        hn::StoreInterleaved2(top.low, top.high, kBytes, to);
      } else {
        hn::StoreInterleaved4(load(from[0] + i), load(from[1] + i), top.low, top.high, kBytes, to);
      }
    }
  }
}

void split(Element element, const Byte* bytes, std::size_t count, Byte* const* planes) {
  constexpr std::array kByElement{split_as<Element::int8>, split_as<Element::float8>,
                                  split_as<Element::float16>, split_as<Element::float32>};
  count < kLanes ? plain_kernels().split(element, bytes, count, planes)
                 : kByElement[static_cast<std::size_t>(element)](bytes, count, planes);
}

void join(Element element, const Byte* const* planes, std::size_t count, Byte* bytes) {
  constexpr std::array kByElement{join_as<Element::int8>, join_as<Element::float8>,
                                  join_as<Element::float16>, join_as<Element::float32>};
  count < kLanes ? plain_kernels().join(element, planes, count, bytes)
                 : kByElement[static_cast<std::size_t>(element)](planes, count, bytes);
}

// ---- Moving the chosen lanes together, and apart again. Highway 1.0 has neither for bytes ----

HWY_INLINE std::uint64_t bits_of(Mask mask) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(kBytes, mask, reinterpret_cast<Byte*>(&bits));
  return bits;
}

#if HWY_TARGET == HWY_AVX3_DL

// By way of a register, since Zen 4 takes a hundred cycles to compress into memory.
HWY_INLINE Byte* compress_64(const Byte* from, std::uint64_t chosen, Byte* to) {
  store(Vector{_mm512_maskz_compress_epi8(chosen, load(from).raw)}, to);
  return to + hwy::PopCount(chosen);
}

HWY_INLINE Vector expand(const Byte*& from, Mask chosen, Vector rest) {
  const Vector source = load(from);
  from += hn::CountTrue(kBytes, chosen);
  return Vector{_mm512_mask_expand_epi8(rest.raw, chosen.raw, source.raw)};
}

#else

HWY_INLINE Byte* compress_64(const Byte* from, std::uint64_t chosen, Byte* to) {
  constexpr hn::Full64<Byte> kEight;
#pragma GCC unroll 8
  for (std::size_t at = 0; at < 64; at += 8) {
    const auto group = static_cast<Byte>(chosen >> at);
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(kEight, from + at),
                                    hn::LoadU(kEight, kSetBits[group].data())),
               kEight, to);
    to += hwy::PopCount(group);
  }
  return to;
}

// A shuffle stays within 16 bytes, so each block of them is loaded from where its own bytes begin.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const Byte* from, std::uint64_t chosen) {
  if constexpr (hn::MaxLanes(Tag()) == 16) {
    return hn::LoadU(tag, from);
  } else {
    constexpr hn::Half<Tag> kHalf;
    constexpr std::size_t kHalfLanes = hn::MaxLanes(kHalf);
    const std::size_t in_lower = hwy::PopCount(chosen & ((std::uint64_t{1} << kHalfLanes) - 1));
    return hn::Combine(tag, load_blocks(kHalf, from + in_lower, chosen >> kHalfLanes),
                       load_blocks(kHalf, from, chosen));
  }
}

HWY_INLINE Vector expand(const Byte*& from, Mask chosen, Vector rest) {
  const std::uint64_t bits = bits_of(chosen);
  const Vector source = load_blocks(kBytes, from, bits);
  from += hwy::PopCount(bits);
  // A chosen lane is -1, so these sums are minus the number chosen up to each lane of a block.
  Vector sums = hn::VecFromMask(kBytes, chosen);
  sums = hn::Add(sums, hn::ShiftLeftBytes<1>(kBytes, sums));
  sums = hn::Add(sums, hn::ShiftLeftBytes<2>(kBytes, sums));
  sums = hn::Add(sums, hn::ShiftLeftBytes<4>(kBytes, sums));
  sums = hn::Add(sums, hn::ShiftLeftBytes<8>(kBytes, sums));
  return hn::IfThenElse(chosen, hn::TableLookupBytesOr0(source, hn::Not(sums)), rest);
}

#endif

// ---- Codes ----

// Spreads the fetching of some bytes over the steps of a loop that itself needs no memory.
class Prefetcher {
 public:
  Prefetcher(std::span<const Byte> bytes, std::size_t steps)
      : bytes_(bytes.data()), stride_(steps == 0 ? 0 : bytes.size() / steps) {}

  HWY_INLINE void step() {
    for (due_ += stride_; done_ < due_; done_ += kCacheLine)
      __builtin_prefetch(bytes_ + done_, 0, 2);
  }

 private:
  static constexpr std::size_t kCacheLine = 64;

  const Byte* bytes_;
  std::size_t stride_;
  std::size_t due_ = 0;
  std::size_t done_ = 0;
};

// In two passes over each strip. In one, every load would wait for the address of the store before
// it wherever speculation past stores is turned off, as it is in many virtual machines.
std::size_t encode(const CodeTable& table, Byte mask, const Byte* symbols, std::size_t count,
                   Byte* codes, Byte* missed, std::span<const Byte> upcoming) {
  constexpr std::size_t kStrip = 2048;
  const Vector known = load_table(table.symbols);
  const Vector code_of = load_table(table.codes);
  std::array<std::uint64_t, (kStrip / 64) + 1> misses{};  // a bit for each symbol
  Byte* end = missed;
  Prefetcher prefetcher(upcoming, ((count + kLanes - 1) / kLanes) + ((count + 63) / 64));
  for (std::size_t start = 0; start < count; start += kStrip) {
    const std::size_t length = HWY_MIN(kStrip, count - start);
    for (std::size_t i = 0; i < length; i += kLanes) {
      prefetcher.step();
      const Vector symbol = hn::And(load(symbols + start + i), splat(mask));
      const Vector slot = hn::And(hn::Add(symbol, shift<-4>(symbol)), splat(15));
      const Vector code =
          hn::IfThenElse(hn::Eq(hn::TableLookupBytes(known, slot), symbol),
                         hn::TableLookupBytes(code_of, slot), splat(CodeTable::kMiss));
      store(code, codes + start + i);
      hn::StoreMaskBits(kBytes, hn::Eq(code, splat(CodeTable::kMiss)),
                        reinterpret_cast<Byte*>(misses.data()) + (i / 8));
    }
    misses[length / 64] &= (std::uint64_t{1} << (length % 64)) - 1;
    for (std::size_t i = 0; i < length; i += 64) {
      prefetcher.step();
      end = compress_64(symbols + start + i, misses[i / 64], end);
    }
  }
  return static_cast<std::size_t>(end - missed);
}

HWY_INLINE void decode_vector(Vector symbols, Vector escape, Mask valid, const Byte*& missed,
                              Byte* codes) {
  const Vector code = load(codes);
  store(expand(missed, hn::And(valid, hn::Eq(code, escape)), hn::TableLookupBytes(symbols, code)),
        codes);
}

std::size_t decode(const Table& symbols, Byte escape, const Byte* missed, Byte* codes,
                   std::size_t count, std::span<const Byte> upcoming) {
  const Vector table = load_table(symbols);
  const Mask all = hn::FirstN(kBytes, kLanes);
  const Byte* next = missed;
  std::size_t i = 0;
  for (Prefetcher prefetcher(upcoming, count / kLanes); i + kLanes <= count; i += kLanes) {
    prefetcher.step();
    decode_vector(table, splat(escape), all, next, codes + i);
  }
  decode_vector(table, splat(escape), hn::FirstN(kBytes, count - i), next, codes + i);
  return static_cast<std::size_t>(next - missed);
}

// ---- Packing ----

// What a row of codes adds to a row of packed bytes.
template <int Width, int CodeRow, int PackedRow>
HWY_INLINE Vector add_codes(Vector packed, const Byte* codes, std::size_t columns) {
  constexpr int kShift = (CodeRow * Width) - (8 * PackedRow);
  if constexpr (kShift <= -Width || kShift >= 8) {
    return packed;
  } else {
    constexpr unsigned kMask = ((1U << Width) - 1) << (kShift + 8) >> 8U;
    return hn::OrAnd(packed, shift<kShift>(load(codes + (CodeRow * columns))), splat(kMask));
  }
}

template <int Width, int PackedRow, int... CodeRow>
void pack_row(const Byte* codes, std::size_t columns, Byte* packed,
              std::integer_sequence<int, CodeRow...> /*rows*/) {
  for (std::size_t next = 0; next < columns; next += kLanes) {
    const std::size_t i = within(next, columns);
    Vector row = hn::Zero(kBytes);
    ((row = add_codes<Width, CodeRow, PackedRow>(row, codes + i, columns)), ...);
    store(row, packed + (PackedRow * columns) + i);
  }
}

template <int Width, int PackedRow = 0>
void pack_as(const Byte* codes, std::size_t columns, Byte* packed) {
  pack_row<Width, PackedRow>(codes, columns, packed, std::make_integer_sequence<int, 8>());
  if constexpr (PackedRow + 1 < Width) pack_as<Width, PackedRow + 1>(codes, columns, packed);
}

template <int Width, int CodeRow = 0>
void unpack_as(const Byte* packed, std::size_t columns, Byte keep, Byte* codes) {
  constexpr int kShift = CodeRow * Width % 8;
  const Byte* const from = packed + (CodeRow * Width / 8 * columns);
  Byte* const to = codes + (CodeRow * columns);
  for (std::size_t next = 0; next < columns; next += kLanes) {
    const std::size_t i = within(next, columns);
    Vector code = shift<-kShift>(load(from + i));
    if constexpr (kShift + Width > 8)
      code = blend_bits(0xFFU >> kShift, code, shift<8 - kShift>(load(from + columns + i)));
    code = hn::And(code, splat((1U << Width) - 1));
    store(keep == 0 ? code : hn::OrAnd(code, load(to + i), splat(keep)), to + i);
  }
  if constexpr (CodeRow < 7) unpack_as<Width, CodeRow + 1>(packed, columns, keep, codes);
}

void pack(unsigned width, const Byte* codes, std::size_t columns, Byte* packed) {
  constexpr std::array kByWidth{pack_as<1>, pack_as<2>, pack_as<3>, pack_as<4>};
  columns < kLanes ? plain_kernels().pack(width, codes, columns, packed)
                   : kByWidth[width - 1](codes, columns, packed);
}

void unpack(unsigned width, const Byte* packed, std::size_t columns, Byte keep, Byte* codes) {
  constexpr std::array kByWidth{unpack_as<1>, unpack_as<2>, unpack_as<3>, unpack_as<4>};
  columns < kLanes ? plain_kernels().unpack(width, packed, columns, keep, codes)
                   : kByWidth[width - 1](packed, columns, keep, codes);
}

// ---- Marks ----

void mark_differences(const Byte* some, const Byte* others, std::size_t count,
                      std::uint64_t* marks) {
  std::size_t at = 0;
  for (; at + 64 <= count; at += 64) {
    std::uint64_t equal = 0;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 64; i += kLanes)
      equal |= bits_of(hn::Eq(load(some + at + i), load(others + at + i))) << i;
    *marks++ = ~equal;
  }
  plain_kernels().mark_differences(some + at, others + at, count - at, marks);
}

void mark_between(const Byte* bytes, std::size_t count, Byte low, Byte high, std::uint64_t* marks,
                  std::uint32_t* before) {
  // AVX2 compares only signed bytes, so the range is moved to the bottom of those.
  constexpr hn::RebindToSigned<decltype(kBytes)> kSigned;
  const Vector offset = splat(low + 128U);
  const auto last = hn::BitCast(kSigned, splat(high + 128U - low));
  std::uint32_t marked = 0;
  std::size_t at = 0;
  for (; at + 64 <= count; at += 64) {
    std::uint64_t outside = 0;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 64; i += kLanes) {
      const auto moved = hn::BitCast(kSigned, hn::Sub(load(bytes + at + i), offset));
      outside |= bits_of(hn::RebindMask(kBytes, hn::Gt(moved, last))) << i;
    }
    *marks++ = ~outside;
    *before++ = marked;
    marked += static_cast<std::uint32_t>(hwy::PopCount(~outside));
  }
  plain_kernels().mark_between(bytes + at, count - at, low, high, marks, before);
  before[0] += marked;
  if (at < count) before[1] += marked;
}

// ---- Dense steps ----

void take_steps(const Steps& steps, const Byte* before, const Byte* after, Byte* symbols,
                Byte* widths, std::uint32_t* lower) {
  with_numbers(steps.type, [&]<class N>(N) HWY_ATTR {
    take_steps_of<N>(steps, before, after, symbols, widths, lower);
  });
}

void find_widths(const Steps& steps, const Byte* before, const Byte* symbols, Byte* widths) {
  with_numbers(steps.type,
               [&]<class N>(N) HWY_ATTR { find_widths_of<N>(steps, before, symbols, widths); });
}

void apply_steps(const Steps& steps, const Byte* symbols, const std::uint32_t* lower,
                 Byte* numbers) {
  with_numbers(steps.type,
               [&]<class N>(N) HWY_ATTR { apply_steps_of<N>(steps, symbols, lower, numbers); });
}

constexpr Kernels kKernels{HWY_TARGET == HWY_AVX3_DL ? "AVX-512 VBMI2"
                           : HWY_TARGET == HWY_AVX3  ? "AVX-512"
                           : HWY_TARGET == HWY_AVX2  ? "AVX2"
                                                     : "NEON",
                           split,
                           join,
                           encode,
                           decode,
                           pack,
                           unpack,
                           mark_differences,
                           mark_between,
                           take_steps,
                           find_widths,
                           apply_steps};

}  // namespace
}  // namespace weightcast::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace weightcast::codec {

// The compiler is asked, and not hwy::SupportedTargets(): merely loading the library of Highway 1.0
// calibrates a timer, which adds 5 ms to the start of every process.
std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#if HWY_TARGETS & HWY_AVX2
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vbmi2 = avx512 && __builtin_cpu_supports("avx512vbmi2") &&
                     __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bitalg");
  if (vbmi2) supported.push_back(&N_AVX3_DL::kKernels);
  if (avx512) supported.push_back(&N_AVX3::kKernels);
  if (avx2) supported.push_back(&N_AVX2::kKernels);
#elif HWY_TARGETS & HWY_NEON
  supported.push_back(&N_NEON::kKernels);
#endif
  supported.push_back(&plain_kernels());
  return supported;
}

}  // namespace weightcast::codec
#endif
