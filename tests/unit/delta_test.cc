// Deltas, from the codec to finding a chunk's base.
#include <fmt/core.h>
#include <rapidcheck.h>

#include "../codec/samples.h"
#include "base/codec.h"
#include "plan/route_controller.h"
#include "store/memory_store.h"
#include "support.h"

namespace weightcast {
namespace {

namespace samples = codec::samples;

using Tensors = std::vector<std::pair<std::string, std::string>>;

std::string with_header(std::string_view header, std::string_view data) {
  Encoder file;
  file.put_fixed(header.size(), 8);
  file.put_raw(header);
  file.put_raw(data);
  return file.take();
}

std::string safetensors_of(const Tensors& tensors, std::string_view note = "") {
  std::string header = fmt::format(R"({{"__metadata__": {{"note": "{}"}})", note);
  std::string data;
  for (const auto& [name, bytes] : tensors) {
    header += fmt::format(R"(, "{}": {{"dtype": "BF16", "shape": [{}], "data_offsets": [{}, {}]}})",
                          name, bytes.size() / 2, data.size(), data.size() + bytes.size());
    data += bytes;
  }
  return with_header(header + "}", data);
}

std::shared_ptr<const Base> base_of(const std::map<std::string, std::string>& files) {
  MemoryFolder::Files shared;
  for (const auto& [path, bytes] : files) shared[path] = std::make_shared<const std::string>(bytes);
  return as_base(std::make_shared<MemoryFolder>("base", 1, shared));
}

// The size of the delta for a file of one chunk, once that has come back. 0 if there is none.
std::size_t delta_bytes(const std::map<std::string, std::string>& old, const std::string& path,
                        const std::string& bytes) {
  const auto base = std::make_shared<BaseIndex>(base_of(old));
  Cursor cursor;
  const auto delta = cursor.deltas.make(
      base, {path, *base_of({{path, bytes}})->open(path), 0, bytes}, cursor.compressor, false);
  if (delta.empty()) return 0;
  const DeltaPreface preface = DeltaPreface::of(delta, bytes.size()).value_or(DeltaPreface{});
  std::string back(bytes.size(), '?');
  EXPECT_TRUE(cursor.deltas.read_base(base, path, preface, back));
  EXPECT_TRUE(cursor.deltas.apply(preface, back, cursor.compressor));
  EXPECT_TRUE(back == bytes);
  return delta.size();
}

constexpr std::array kDeltaFormats{samples::kBf16, samples::kFp16, samples::kFp32,
                                   samples::kBf16InFp32, samples::kE4m3};

TEST(Delta, AnyChangeComesBackAtAnyLengthAndOffset) {
  EXPECT_TRUE(rc::check([](unsigned seed) {
    std::mt19937 random(seed);
    std::string before;
    std::string after;
    std::vector<std::size_t> cuts;
    for (auto parts = 1 + (random() % 5); parts > 0; --parts) {
      const samples::Format format = kDeltaFormats.at(random() % kDeltaFormats.size());
      const std::size_t size = 1 + (random() % (400'000 >> (random() % 14)));
      const std::string old = random() % 4 == 0 ? samples::any(size, random)
                                                : samples::weights(format, size, random, 20);
      const auto later = random() % 8 == 0 ? samples::any(old.size(), random)
                                           : samples::moved(format, old, 1U << (random() % 12),
                                                            1U << (random() % 31), random);
      const std::size_t lead = random() % std::min<std::size_t>(4, size);
      before += old.substr(lead);
      after += later.substr(lead);
      if (random() % 2 == 0) cuts.push_back(before.size());
    }
    std::optional<std::string> by_first;
    for (const codec::Kernels* kernels : codec::supported_kernels()) {
      codec::Compressor compressor(*kernels);
      codec::DeltaCoder coder(*kernels);
      const auto differences =
          coder.encode(before, after, cuts, compressor).value_or(codec::Differences{});
      std::string coded(differences.coded.begin(), differences.coded.end());
      RC_ASSERT(coded == by_first.value_or(coded));
      by_first = coded;
      if (coded.empty()) continue;
      std::string bytes = before;
      RC_ASSERT(coder.apply(coded, bytes, compressor));
      RC_ASSERT(bytes == after);
      RC_ASSERT_FALSE(coder.apply(coded + '\0', bytes = before, compressor));
      RC_ASSERT_FALSE(coder.apply(coded.substr(0, coded.size() - 1), bytes = before, compressor));
      coded[random() % coded.size()] = static_cast<char>(random());
      std::ignore = coder.apply(coded, bytes = before, compressor);  // for the sanitizers
    }
  }));
}

TEST(Delta, AChangedNumberCostsLittleMoreThanAByteInEveryFormat) {
  std::mt19937 random(1);
  for (const samples::Format format : kDeltaFormats) {
    const std::size_t count = 100'000;
    const std::size_t size = count * (1 + format.exponent + format.mantissa + format.padding) / 8;
    const std::string old = samples::weights(format, size, random);
    // At random places, which need 8.1 bits each, where a real step's need fewer.
    EXPECT_THAT(
        delta_bytes({{"a", "x" + old}}, "a", "x" + samples::moved(format, old, 100, 1, random)),
        testing::AllOf(testing::Gt(count / 100), testing::Lt(count / 100 * 3 / 2)))
        << format.mantissa;
  }
}

TEST(Delta, AFineTuneGainsAndAnotherModelDoesNot) {
  std::mt19937 random(2);
  const std::string old = samples::weights(samples::kBf16, 200'000, random);
  EXPECT_THAT(delta_bytes({{"a", old}}, "a", samples::moved(samples::kBf16, old, 1, 8, random)),
              testing::AllOf(testing::Gt(0), testing::Lt(old.size() * 4 / 10)));
  EXPECT_EQ(delta_bytes({{"a", old}}, "a", samples::weights(samples::kBf16, old.size(), random)),
            0);
  EXPECT_EQ(delta_bytes({{"a", old}}, "a", samples::noise(old.size(), random)), 0);
  EXPECT_EQ(delta_bytes({{"a", old}}, "b", old), 0);
}

TEST(Delta, TensorsAreFoundByNameWhereverTheyHaveMoved) {
  std::mt19937 random(3);
  const auto tensor = [&] { return samples::weights(samples::kBf16, 50'000, random); };
  const std::string a = tensor();
  const std::string b = tensor();
  const std::string c = tensor();
  const std::map<std::string, std::string> old{
      {"m/1.safetensors", safetensors_of({{"a", a}, {"b", b}})},
      {"m/2.safetensors", safetensors_of({{"c", c}})},
      {"a part with the same names/1.safetensors", safetensors_of({{"a", c}, {"c", a}})}};
  const auto little = testing::AllOf(testing::Gt(0), testing::Lt(500));
  EXPECT_THAT(delta_bytes(old, "m/1.safetensors", safetensors_of({{"a", a}, {"b", b}}, "odd")),
              little);
  EXPECT_THAT(delta_bytes(old, "m/new.safetensors", safetensors_of({{"c", c}, {"b", b}, {"a", a}})),
              little);
  EXPECT_THAT(
      delta_bytes(old, "m/2.safetensors", safetensors_of({{"c", c + "grown."}, {"new", "xx"}})),
      little);
}

TEST(Delta, OtherFilesMayHaveGrownAtEitherEnd) {
  std::mt19937 random(4);
  const std::string old = samples::weights(samples::kFp32, 200'000, random);
  for (const std::string& later :
       {old + std::string(64, 'x'), std::string(64, 'x') + old, old.substr(64)})
    EXPECT_THAT(delta_bytes({{"a.pt", old}}, "a.pt", later),
                testing::AllOf(testing::Gt(0), testing::Lt(200)));
}

TEST(Delta, ABadHeaderMakesAnOrdinaryFile) {
  const std::string data(1000, 'x');
  const auto tensors_in = [](const std::string& bytes) {
    return read_tensor_ranges(*base_of({{"f", bytes}})->open("f"))
        .value_or(std::vector<TensorRange>(9))
        .size();
  };
  EXPECT_EQ(tensors_in(with_header(
                R"({"a": {"data_offsets": [0, 9]}, "b": {"data_offsets": [9, 9]}}  )", data)),
            1);
  for (const std::string& bad :
       {std::string("short"), std::string(20, '\xff'), with_header("not JSON", data),
        with_header(R"({"a": {"data_offsets": [0, 9]}})", "").substr(0, 20),
        with_header(R"({"a": {"data_offsets": [0, 9]}, "b": {"data_offsets": [8, 12]}})", data),
        with_header(R"({"a": {"data_offsets": [0, 1001]}})", data),
        with_header(R"({"a": {"data_offsets": [9, 0]}})", data),
        with_header(R"({"a": {"data_offsets": [-1, 4]}})", data),
        with_header(std::string(100'000, '['), data)}) {
    EXPECT_EQ(tensors_in(bad), 0) << bad.substr(0, 100);
    EXPECT_GT(delta_bytes({{"f.safetensors", bad + data}}, "f.safetensors", bad + data), 0);
  }
}

TEST(Delta, ASampleTellsOneStepFromTheNext) {
  std::mt19937 random(5);
  const std::string old = samples::weights(samples::kBf16, 1 << 20, random);
  const BaseSample sample = sample_of(*base_of({{"weights", old}, {"empty", ""}}));
  EXPECT_TRUE(has_sample(*base_of({{"weights", old}, {"more", "x"}}), sample));
  EXPECT_FALSE(has_sample(
      *base_of({{"weights", samples::moved(samples::kBf16, old, 1000, 1, random)}}), sample));
  EXPECT_FALSE(has_sample(*base_of({}), sample));
}

TEST(Delta, InAChainNobodyWithABaseDependsOnAMemberWithout) {
  RouteController controller({{.rank = 0, .machine = 0, .owns = true},
                              {.rank = 1, .machine = 1, .writes = true, .lacks_base = true},
                              {.rank = 2, .machine = 2, .writes = true},
                              {.rank = 3, .machine = 3, .writes = true}},
                             1 << 30, 1 << 20);
  const Plan plan = controller.take_changes();
  EXPECT_THAT(upstreams_of({2, 3}, plan), ElementsAre(0, 2));
  EXPECT_THAT(upstreams_of({1}, plan), ElementsAre(0, 2, 3));
}

// Each NAME.delta makes NAME.new out of NAME.old.
TEST(Delta, ThoseOfVersion1StillApply) {
  std::size_t applied = 0;
  for (const auto& item :
       std::filesystem::directory_iterator(WEIGHTCAST_TESTS_FOLDER "/formats/delta-v1")) {
    if (item.path().extension() != ".delta") continue;
    const auto part = [&](const char* extension) {
      return content_of(std::filesystem::path(item).replace_extension(extension));
    };
    const std::string delta = part(".delta");
    const std::string wanted = part(".new");
    const DeltaPreface preface = DeltaPreface::of(delta, wanted.size()).value_or(DeltaPreface{});
    const auto base = std::make_shared<BaseIndex>(base_of({{"old.safetensors", part(".old")}}));
    Cursor cursor;
    std::string chunk(wanted.size(), '?');
    EXPECT_TRUE(cursor.deltas.read_base(base, "old.safetensors", preface, chunk) &&
                cursor.deltas.apply(preface, chunk, cursor.compressor) && chunk == wanted)
        << item.path();
    ++applied;
  }
  EXPECT_GT(applied, 0);
}

}  // namespace
}  // namespace weightcast
