// The changes to numbers of which few have changed. docs/delta-format.md has the layout.
//
// An optimizer moves all weights by about as much, so small ones change far more often than large
// ones, and by more units. Both sides know the old exponents. So the numbers are sorted into
// classes by those, and places are counted within a class.
#pragma once

#include <optional>
#include <vector>

#include "codec/bits.h"
#include "codec/bytes.h"
#include "codec/numbers.h"

namespace weightcast::codec {

// One thread at a time may use it. Its working memory is bounded by kMostNumbers.
class SparseDelta {
 public:
  explicit SparseDelta(const Kernels& kernels) : kernels_(&kernels) {}

  // Both hold the same count of whole numbers. Returns how many differ, or nothing if coding them
  // takes more than they do.
  std::optional<std::size_t> encode(NumberType type, std::span<const Byte> before,
                                    std::span<const Byte> after, ByteWriter& out);
  // In place. False if `in` does not start with changes to so many numbers.
  [[nodiscard]] bool apply(NumberType type, ByteReader& in, std::span<Byte> numbers);

 private:
  struct Parameters;
  struct Change {
    std::uint32_t index = 0;
    std::uint32_t before = 0;
    std::uint32_t after = 0;
  };

  template <class N>
  void find_changes(std::span<const Byte> before, std::span<const Byte> after);
  template <class N>
  [[nodiscard]] Parameters choose_parameters() const;
  template <class N>
  void put_class(unsigned number, std::span<const Change> changes, const Parameters& parameters,
                 BitWriter& bits);
  template <class N>
  bool get_class(unsigned number, const Parameters& parameters, BitReader& bits, Byte* numbers);

  template <class N>
  void take_exponents(std::span<const Byte> numbers);
  // After that. Returns how many members the class has.
  template <class N>
  std::uint32_t mark_class(unsigned number, const Parameters& parameters);
  // Among the members of the class that was marked.
  [[nodiscard]] std::uint32_t rank_of(std::uint32_t index) const;

  const Kernels* kernels_;
  std::vector<Change> changes_;
  std::array<std::vector<Change>, 4> by_class_;
  std::vector<std::uint32_t> places_;
  std::vector<Byte> planes_;
  std::span<const Byte> exponents_;  // in `planes_`
  std::vector<std::uint64_t> marks_;
  std::vector<std::uint32_t> marked_before_;
  std::vector<Byte> coded_;
};

}  // namespace weightcast::codec
