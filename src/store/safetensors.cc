#include "store/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/codec.h"

namespace weightcast {
namespace {

constexpr std::uint64_t kLongestHeader = 32 << 20;

// Takes {"NAME": {"data_offsets": [BEGIN, END], ...}, ...} as it is parsed, since a tree of a large
// header would take many times its memory.
class HeaderParser final : public nlohmann::json_sax<nlohmann::json> {
 public:
  HeaderParser(std::uint64_t data_offset, std::uint64_t data_bytes)
      : data_offset_(data_offset), data_bytes_(data_bytes) {}

  bool key(string_t& key) override {
    if (depth_ == 1) name_ = key;
    in_offsets_ = depth_ == 2 && key == "data_offsets";
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return ++depth_ <= kDeepest; }
  bool end_object() override {
    --depth_;
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    offsets_.clear();
    return ++depth_ <= kDeepest;
  }
  bool number_unsigned(number_unsigned_t number) override {
    if (in_offsets_) offsets_.push_back(number);
    return offsets_.size() <= 2;
  }
  bool end_array() override {
    --depth_;
    if (!std::exchange(in_offsets_, false)) return true;
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1] || offsets_[1] > data_bytes_)
      return false;
    if (offsets_[0] < offsets_[1])
      tensors.push_back(
          {std::exchange(name_, {}), data_offset_ + offsets_[0], offsets_[1] - offsets_[0]});
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*number*/) override { return true; }
  bool number_float(number_float_t /*number*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*text*/) override { return true; }
  bool binary(binary_t& /*bytes*/) override { return true; }
  bool parse_error(std::size_t /*place*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

  std::vector<TensorRange> tensors;

 private:
  static constexpr int kDeepest = 8;

  std::uint64_t data_offset_;
  std::uint64_t data_bytes_;
  int depth_ = 0;
  std::string name_;
  bool in_offsets_ = false;
  std::vector<std::uint64_t> offsets_;
};

}  // namespace

std::optional<std::vector<TensorRange>> read_tensor_ranges(const ReadableFile& file) {
  std::vector<TensorRange> none;
  std::array<char, 8> start{};
  if (file.size() < start.size()) return none;
  if (!file.read(0, start)) return std::nullopt;
  const std::uint64_t length = Decoder({start.data(), start.size()}).get_fixed(start.size());
  if (length > std::min(kLongestHeader, file.size() - start.size())) return none;
  std::string header(length, '\0');
  if (!file.read(start.size(), header)) return std::nullopt;

  HeaderParser parser(start.size() + length, file.size() - start.size() - length);
  if (!nlohmann::json::sax_parse(header, &parser)) return none;
  std::ranges::sort(parser.tensors, {}, &TensorRange::offset);
  const auto overlaps = [](const TensorRange& one, const TensorRange& next) {
    return one.offset + one.length > next.offset;
  };
  if (std::ranges::adjacent_find(parser.tensors, overlaps) != parser.tensors.end()) return none;
  return std::move(parser.tensors);
}

}  // namespace weightcast
