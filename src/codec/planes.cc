#include "codec/planes.h"

#include <cstring>
#include <memory>

namespace weightcast::codec {
namespace {

constexpr std::size_t kCountBytes = 3;

// The planes of a segment, or one spare plane, with the overrun of each.
constexpr std::size_t kAreaBytes = kLongestPlanes + (8 * kOverrun);

CodeTable code_table_of(const Tier& tier) {
  CodeTable table;
  table.codes.fill(CodeTable::kMiss);
  for (unsigned code = 0; code < tier.size; ++code) {
    const std::size_t slot = CodeTable::slot_of(tier.symbols[code]);
    table.symbols[slot] = tier.symbols[code];
    table.codes[slot] = static_cast<Byte>(code);
  }
  return table;
}

// A tier as it lies in the input.
struct StoredTier {
  unsigned width = 0;
  Table symbols{};
  std::size_t count = 0;
  std::size_t escapes = 0;
  const Byte* packed = nullptr;
};

}  // namespace

Byte* PlaneCoder::plane(std::size_t index, std::size_t count) {
  memory_.resize((3 * kAreaBytes) + kOverrun);
  void* start = memory_.data();
  std::size_t size = memory_.size();
  // A vector that straddles two cache lines takes twice as long.
  return static_cast<Byte*>(std::align(kOverrun, 1, start, size)) +
         (index * ((count / kOverrun) + 2) * kOverrun);
}

Byte* PlaneCoder::spare(std::size_t index) { return plane(0, 0) + ((index + 1) * kAreaBytes); }

void PlaneCoder::encode(Element element, unsigned raw_planes, std::span<const Byte> plain,
                        ByteWriter& out, std::span<const Byte> upcoming) {
  const std::size_t size = bytes_of(element);
  const std::size_t count = plain.size() / size;
  const auto is_raw = [&](std::size_t index) { return ((raw_planes >> index) & 1U) != 0; };
  out.put(raw_planes, 1);
  std::array<Byte*, 4> planes{};
  for (std::size_t i = 0; i < size; ++i) planes[i] = is_raw(i) ? out.take(count) : plane(i, count);
  if (out.failed()) return;
  kernels_->split(element, plain.data(), count, planes.data());
  for (std::size_t i = 0; i < size; ++i) {
    if (!is_raw(i)) encode_plane(planes[i], count, out, upcoming);
  }
}

void PlaneCoder::encode_plane(Byte* symbols, std::size_t count, ByteWriter& out,
                              std::span<const Byte>& upcoming) {
  TierPlan plan = plan_tiers(Histogram::of({symbols, count}));
  out.put((plan.low_bits << 4U) | plan.count, 1);
  put_packed(plan.low_bits, symbols, count, out);
  Byte* missed = spare(1);
  for (Tier& tier : std::span(plan.tiers).first(plan.count)) {
    // The first tier takes the longest, and needs no memory.
    const std::size_t escapes = encode_tier(tier, static_cast<Byte>(0xFFU << plan.low_bits),
                                            symbols, count, missed, std::exchange(upcoming, {}));
    out.put(tier.width, 1);
    out.put(std::span(tier.symbols).first(1U << tier.width));
    out.put(escapes, kCountBytes);
    put_packed(tier.width, spare(0), count, out);
    std::swap(symbols, missed);
    count = escapes;
  }
  out.put({symbols, count});
}

// Leaves the codes in spare(0). Returns the number of escapes.
std::size_t PlaneCoder::encode_tier(Tier& tier, Byte mask, const Byte* symbols, std::size_t count,
                                    Byte* missed, std::span<const Byte> upcoming) {
  while (true) {
    const std::size_t escapes =
        kernels_->encode(code_table_of(tier), mask, symbols, count, spare(0), missed, upcoming);
    if (escapes == 0 || tier.has_escape()) return escapes;
    // The sample did not have every symbol.
    tier.width == 0 ? ++tier.width : --tier.size;
  }
}

void PlaneCoder::put_packed(unsigned width, Byte* codes, std::size_t count, ByteWriter& out) const {
  Byte* const packed = out.take(width * columns_for(count));
  if (width == 0 || out.failed()) return;
  std::memset(codes + count, 0, 8);
  kernels_->pack(width, codes, columns_for(count), packed);
}

bool PlaneCoder::decode(Element element, ByteReader& in, std::span<Byte> plain) {
  const std::size_t size = bytes_of(element);
  const std::size_t count = plain.size() / size;
  const std::size_t raw_planes = in.get(1);
  if (plain.size() > kLongestPlanes || plain.size() % size != 0 || raw_planes >> size != 0)
    return false;
  const auto is_raw = [&](std::size_t index) { return ((raw_planes >> index) & 1U) != 0; };
  std::array<const Byte*, 4> planes{};
  for (std::size_t i = 0; i < size; ++i) planes[i] = is_raw(i) ? in.take(count) : plane(i, count);
  for (std::size_t i = 0; i < size; ++i) {
    if (!is_raw(i) && !decode_plane(in, plane(i, count), count)) return false;
  }
  if (in.failed()) return false;
  kernels_->join(element, planes.data(), count, plain.data());
  return true;
}

bool PlaneCoder::decode_plane(ByteReader& in, Byte* symbols, std::size_t count) {
  const auto header = static_cast<unsigned>(in.get(1));
  const unsigned low_bits = header >> 4U;
  const unsigned tier_count = header & 15U;
  if (low_bits > kWidestCode || tier_count > kMostTiers) return false;
  const Byte* const low = in.take(low_bits * columns_for(count));

  std::array<StoredTier, kMostTiers> tiers{};
  std::size_t left = count;
  for (StoredTier& tier : std::span(tiers).first(tier_count)) {
    tier.width = static_cast<unsigned>(in.get(1));
    if (tier.width > kWidestCode) return false;
    for (Byte& symbol : std::span(tier.symbols).first(1U << tier.width))
      symbol = static_cast<Byte>(in.get(1));
    tier.count = left;
    tier.escapes = left = in.get(kCountBytes);
    tier.packed = in.take(tier.width * columns_for(tier.count));
    if (tier.escapes > tier.count || (tier.width == 0 && tier.escapes > 0)) return false;
  }
  const Byte* const literals = in.take(left);
  if (in.failed()) return false;

  constexpr std::size_t kUsualSegment = kLongestPlanes * 3 / 4;
  // From the last tier to the first, between two buffers, so as to end in `symbols`.
  Byte* done = tier_count % 2 == 0 ? symbols : spare(0);
  Byte* next = tier_count % 2 == 0 ? spare(0) : symbols;
  std::copy_n(literals, left, done);
  for (std::size_t i = tier_count; i-- > 0; std::swap(done, next)) {
    const StoredTier& tier = tiers[i];
    if (tier.width == 0) {
      std::fill_n(next, tier.count, tier.symbols[0]);
      continue;
    }
    kernels_->unpack(tier.width, tier.packed, columns_for(tier.count), 0, next);
    const Byte escape = tier.escapes > 0 ? static_cast<Byte>((1U << tier.width) - 1) : Byte{0xFF};
    // The first tier takes the longest, and needs no memory. So the next segment is fetched then.
    const auto upcoming = in.rest().first(i == 0 ? std::min(in.rest().size(), kUsualSegment) : 0);
    if (kernels_->decode(tier.symbols, escape, done, next, tier.count, upcoming) != tier.escapes)
      return false;
  }
  if (low_bits > 0) {
    kernels_->unpack(low_bits, low, columns_for(count), static_cast<Byte>(0xFFU << low_bits),
                     symbols);
  }
  return true;
}

}  // namespace weightcast::codec
