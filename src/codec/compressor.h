// Lossless compression of one chunk, made for model weights. docs/compression-format.md has the
// format. Each chunk stands alone, and the same bytes always give the same result.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "codec/planes.h"
#include "codec/survey.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace weightcast::codec {

inline constexpr std::uint8_t kFormatVersion = 1;

// One thread at a time may use it. It takes its working memory, which is bounded, on first use.
class Compressor {
 public:
  explicit Compressor(const Kernels& kernels = fastest_kernels()) : planes_(kernels) {}

  // The result lasts until the next call. Empty if it would save too little to be worth decoding.
  std::span<const char> compress(std::span<const char> chunk);

  // False unless `coded`, which may be anything, stands for exactly as many bytes as `chunk` has.
  [[nodiscard]] bool decompress(std::span<const char> coded, std::span<char> chunk);

 private:
  struct Free {
    void operator()(ZSTD_CCtx_s* context) const;
    void operator()(ZSTD_DCtx_s* context) const;
  };

  // Each writes segments for the start of `rest`, and returns how much of it they stand for.
  std::size_t put_numbers(const Survey& found, std::span<const Byte> rest, ByteWriter& out);
  std::size_t put_other(Survey found, std::span<const Byte> rest, ByteWriter& out);
  std::size_t put_zstd(std::span<const Byte> plain, ByteWriter& out);

  std::optional<std::size_t> run_zstd(std::span<const Byte> plain, std::span<Byte> out);
  bool get_zstd(ByteReader& in, std::span<Byte> plain);

  PlaneCoder planes_;
  std::optional<Element> beats_zstd_;  // has done so in this chunk
  std::vector<Byte> coded_;
  std::unique_ptr<ZSTD_CCtx_s, Free> zstd_compressor_;
  std::unique_ptr<ZSTD_DCtx_s, Free> zstd_decompressor_;
};

}  // namespace weightcast::codec
