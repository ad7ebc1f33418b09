#include "codec/sparse_delta.h"

#include <cstdlib>

namespace weightcast::codec {
namespace {

// The first and the last class have all exponents beyond those of the others, which have two each.
// Twice as many classes save a thirtieth of the bytes, and take a third more time.
constexpr unsigned kClasses = 4;
constexpr unsigned kClassedExponents = 2 * (kClasses - 1);

// What the changes of a class have in common.
enum Form : std::uint8_t { kByOne, kSameSign, kAnySign };

constexpr std::uint64_t kEachByte = 0x0101'0101'0101'0101;

// Byte N gets the number of bits in bytes 0 to N. Not every x86-64 has an instruction for these.
std::uint64_t running_counts(std::uint64_t bits) {
  bits -= (bits >> 1U) & (0x55 * kEachByte);
  bits = (bits & (0x33 * kEachByte)) + ((bits >> 2U) & (0x33 * kEachByte));
  return ((bits + (bits >> 4U)) & (0x0F * kEachByte)) * kEachByte;
}

// The place of the set bit that has `rank` others below it.
inline unsigned select_bit(std::uint64_t bits, unsigned rank) {
  const std::uint64_t counts = running_counts(bits);
  const std::uint64_t passed = ((((rank | 128U) * kEachByte) - counts) >> 7U) & kEachByte;
  const auto start = static_cast<unsigned>((passed * kEachByte) >> 56U) * 8;
  const auto within = rank - static_cast<Byte>(counts << 8U >> start);
  return start + kSetBits[static_cast<Byte>(bits >> start)][within];
}

// The best order of a Rice code for the gaps between so many changes among so many members.
unsigned order_of_gaps(std::size_t changes, std::size_t members) {
  return static_cast<unsigned>(std::bit_width((((members - changes) / changes) | 1U))) - 1;
}

}  // namespace

struct SparseDelta::Parameters {
  [[nodiscard]] unsigned class_of(unsigned exponent) const {
    return (std::clamp(exponent, lowest, lowest + kClassedExponents - 1) - lowest + 1) / 2;
  }
  [[nodiscard]] unsigned order_of_step(unsigned exponent, unsigned mantissa) const {
    return std::min(pivot - std::min(pivot, exponent), mantissa - shift);
  }

  unsigned shift = 0;
  unsigned lowest = 0;  // the highest exponent of the first class
  unsigned pivot = 0;   // the exponent below which form are coded as longer than one unit
};

template <class N>
void SparseDelta::find_changes(std::span<const Byte> before, std::span<const Byte> after) {
  marks_.resize(std::max(marks_.size(), (before.size() + 63) / 64));
  changes_.clear();
  kernels_->mark_differences(before.data(), after.data(), before.size(), marks_.data());
  const std::size_t words = (before.size() + 63) / 64;
  for (std::size_t start = 0; start < words; start += 64) {
    // Whether a word has a change cannot be predicted, so there is no branch on that.
    std::uint64_t marked = 0;
    for (std::size_t word = std::min(start + 64, words); word > start; --word)
      marked = (2 * marked) + (marks_[word - 1] != 0 ? 1 : 0);
    for (; marked != 0; marked &= marked - 1) {
      const std::size_t word = start + static_cast<unsigned>(std::countr_zero(marked));
      std::uint64_t bits = marks_[word];
      if constexpr (N::kBytes >= 2) bits = (bits | (bits >> 1U)) & (0x55 * kEachByte);
      if constexpr (N::kBytes == 4) bits = (bits | (bits >> 2U)) & (0x11 * kEachByte);
      for (; bits != 0; bits &= bits - 1) {
        const std::size_t index =
            ((64 * word) + static_cast<unsigned>(std::countr_zero(bits))) / N::kBytes;
        changes_.push_back({static_cast<std::uint32_t>(index), N::load(before.data(), index),
                            N::load(after.data(), index)});
      }
    }
  }
}

template <class N>
SparseDelta::Parameters SparseDelta::choose_parameters() const {
  constexpr std::size_t kSamples = 48;
  std::uint32_t differences = 0;
  for (const Change& change : changes_) differences |= change.before ^ change.after;
  Parameters chosen{.shift = N::shift_for(differences)};
  std::vector<unsigned> exponents;
  std::vector<unsigned> pivots;
  exponents.reserve(kSamples);
  pivots.reserve(kSamples);
  for (std::size_t i = 0; i < changes_.size(); i += (changes_.size() / kSamples) + 1) {
    const auto [index, before, after] = changes_[i];
    exponents.push_back(N::exponent(before));
    const std::uint32_t step = (std::max(N::magnitude(before), N::magnitude(after)) -
                                std::min(N::magnitude(before), N::magnitude(after))) >>
                               chosen.shift;
    if (step > 1)
      pivots.push_back(N::exponent(before) + static_cast<unsigned>(std::bit_width(step - 1)) - 1);
  }
  const auto quantile = [](std::vector<unsigned>& values, std::size_t eighths) {
    const auto nth = values.begin() + static_cast<std::ptrdiff_t>(values.size() * eighths / 8);
    std::ranges::nth_element(values, nth);
    return values.empty() ? 0 : *nth;
  };
  chosen.lowest = std::max(quantile(exponents, 7), kClassedExponents) - kClassedExponents;
  chosen.pivot = std::min(quantile(pivots, 3), 255U);
  return chosen;
}

template <class N>
void SparseDelta::take_exponents(std::span<const Byte> numbers) {
  const std::size_t count = numbers.size() / N::kBytes;
  planes_.resize(std::max(planes_.size(), numbers.size()));
  marks_.resize(std::max(marks_.size(), (count + 63) / 64));
  marked_before_.resize(std::max(marked_before_.size(), ((count + 63) / 64) + 1));
  std::array<Byte*, N::kBytes> planes{};
  for (std::size_t i = 0; i < planes.size(); ++i) planes[i] = &planes_[i * count];
  kernels_->split(N::kElement, numbers.data(), count, planes.data());
  exponents_ = {planes.back(), count};
}

template <class N>
std::uint32_t SparseDelta::mark_class(unsigned number, const Parameters& parameters) {
  constexpr unsigned kBelow = 8 - N::kExponentBits;
  const unsigned exponent = parameters.lowest + (2 * number);
  const auto low = static_cast<Byte>(number == 0 ? 0 : (exponent - 1) << kBelow);
  const auto high =
      static_cast<Byte>(number == kClasses - 1 ? 255 : ((exponent + 1) << kBelow) - 1);
  kernels_->mark_between(exponents_.data(), exponents_.size(), low, high, marks_.data(),
                         marked_before_.data());
  return marked_before_[(exponents_.size() + 63) / 64];
}

inline std::uint32_t SparseDelta::rank_of(std::uint32_t index) const {
  return marked_before_[index / 64] +
         static_cast<std::uint32_t>(running_counts(marks_[index / 64] & low_bits(index % 64)) >>
                                    56U);
}

template <class N>
void SparseDelta::put_class(unsigned number, std::span<const Change> changes,
                            const Parameters& parameters, BitWriter& bits) {
  BitWriter out = bits;  // a copy can stay in registers
  out.put_exp_golomb(changes.size(), 3);
  const auto step_of = [shift = parameters.shift](const Change& change) {
    return std::int64_t{N::magnitude(change.after) >> shift} -
           (N::magnitude(change.before) >> shift);
  };
  const auto flips = [](const Change& change) {
    return ((change.before ^ change.after) & N::kSign) != 0;
  };
  const auto is_by_one = [&](const Change& change) { return std::abs(step_of(change)) == 1; };
  if (!changes.empty()) {
    Form form = std::ranges::all_of(changes, is_by_one) ? kByOne : kSameSign;
    if (std::ranges::any_of(changes, flips)) form = kAnySign;
    out.put(form, 2);
    const unsigned gaps = order_of_gaps(changes.size(), mark_class<N>(number, parameters));
    places_.resize(changes.size());
    std::ranges::transform(changes, places_.begin(),
                           [&](const Change& change) { return rank_of(change.index); });
    for (std::uint32_t next = 0; const std::uint32_t rank : places_)
      out.put_rice(rank - std::exchange(next, rank + 1), gaps);
    for (const Change& change : changes) {
      const std::int64_t step = step_of(change);
      const unsigned order = parameters.order_of_step(N::exponent(change.before), N::kMantissa);
      const bool bit = form == kAnySign ? flips(change) : step < 0;
      out.put(bit ? 1 : 0, 1);
      if (form == kSameSign)
        out.put_exp_golomb(static_cast<std::uint64_t>(std::abs(step) - 1), order);
      if (form == kAnySign) out.put_exp_golomb(zigzag(step), order + 1);
    }
  }
  bits = out;
}

template <class N>
bool SparseDelta::get_class(unsigned number, const Parameters& parameters, BitReader& bits,
                            Byte* numbers) {
  const std::uint64_t changes = bits.get_exp_golomb(3);
  if (changes == 0) return true;
  const std::uint64_t form = bits.get(2);
  const std::uint32_t members = mark_class<N>(number, parameters);
  if (form > kAnySign || changes > members) return false;
  const unsigned gaps = order_of_gaps(changes, members);
  BitReader in = bits;  // a copy can stay in registers
  // In separate loops, the steps of one change do not wait for those of the last.
  places_.resize(changes);
  for (std::uint64_t next = 0; std::uint32_t& place : places_) {
    next += in.get_rice(gaps) + 1;
    if (next > members) return false;
    place = static_cast<std::uint32_t>(next - 1);
  }
  const std::uint32_t* const before = marked_before_.data();
  const std::size_t words = (exponents_.size() + 63) / 64;
  for (std::size_t word = 0; std::uint32_t& place : places_) {
    while (word + 8 < words && before[word + 8] <= place) word += 8;
    for (const std::size_t step : {4U, 2U, 1U})
      word += before[std::min(word + step, words)] <= place ? step : 0;
    place =
        static_cast<std::uint32_t>((64 * word) + select_bit(marks_[word], place - before[word]));
  }
  for (const std::uint32_t index : places_) {
    const std::uint32_t old = N::load(numbers, index);
    const unsigned order = parameters.order_of_step(N::exponent(old), N::kMantissa);
    const std::uint64_t bit = in.get(1);
    std::uint64_t step = 0;
    if (form == kAnySign) {
      step = unzigzag(in.get_exp_golomb(order + 1));
    } else {
      step = (((form == kByOne ? 0 : in.get_exp_golomb(order)) + 1) ^ (0 - bit)) + bit;
    }
    N::store(
        N::rebuild(old, (N::magnitude(old) >> parameters.shift) + static_cast<std::uint32_t>(step),
                   parameters.shift, form == kAnySign && bit != 0 ? 1 : 0),
        numbers, index);
  }
  bits = in;
  return true;
}

std::optional<std::size_t> SparseDelta::encode(NumberType type, std::span<const Byte> before,
                                               std::span<const Byte> after, ByteWriter& out) {
  coded_.resize(std::max(coded_.size(), before.size() + 8));
  BitWriter bits({coded_.data(), before.size() + 8});
  with_numbers(type, [&]<class N>(N) {
    find_changes<N>(before, after);
    const Parameters parameters = choose_parameters<N>();
    for (const unsigned value : {parameters.shift, parameters.lowest, parameters.pivot})
      out.put(value, 1);

    const auto class_of = [&](const Change& change) {
      return parameters.class_of(N::exponent(change.before));
    };
    for (auto& members : by_class_) members.clear();
    for (const Change& change : changes_) by_class_[class_of(change)].push_back(change);

    take_exponents<N>(before);
    for (unsigned number = 0; number < kClasses; ++number) {
      put_class<N>(number, by_class_[number], parameters, bits);
    }
  });
  if (bits.failed()) return std::nullopt;
  out.put_counted(bits.written());
  return changes_.size();
}

bool SparseDelta::apply(NumberType type, ByteReader& in, std::span<Byte> numbers) {
  const auto byte = [&] { return static_cast<unsigned>(in.get(1)); };
  const Parameters parameters{.shift = byte(), .lowest = byte(), .pivot = byte()};
  BitReader bits(in.get_counted());
  return with_numbers(type, [&, this]<class N>(N) {
    if (parameters.shift > N::kMantissa ||
        parameters.lowest + kClassedExponents > 1U << N::kExponentBits)
      return false;
    this->take_exponents<N>(numbers);
    for (unsigned number = 0; number < kClasses; ++number) {
      if (!get_class<N>(number, parameters, bits, numbers.data())) return false;
    }
    return bits.used_every_byte();
  });
}

}  // namespace weightcast::codec
