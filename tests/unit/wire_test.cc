// What lets releases of different ages work together.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <iterator>
#include <set>

#include "base/codec.h"
#include "base/strings.h"
#include "launch/orders.h"
#include "net/credentials.h"
#include "support.h"
#include "wire/catalog_pages.h"
#include "wire/frame.h"
#include "wire/public_fields.h"

namespace weightcast {
namespace {

// A Want as a later release might have it.
struct LongerWant {
  Part part = Part::bytes;
  Runs chunks;
  bool withdrawn = false;
  std::uint64_t plan = 0;
  bool newest_first = false;
  std::vector<std::string> hints{"unset"};
  std::optional<Error> note;
};

std::optional<Envelope> receive_body(std::uint32_t tag, const std::string& message) {
  Encoder body;
  body.put(TransferId{5});
  body.put(tag);
  body.put_raw(message);
  const std::string bytes = body.take();
  body.put_raw(bytes);
  body.put_fixed(stable_hash(bytes), 8);
  return decode_envelope(body.take());
}

constexpr std::uint32_t kWantTag = 27;

TEST(Wire, AnOlderReaderSkipsNewFields) {
  const LongerWant sent{Part::digest, {{3, 4}}, true, 7, true, {"a", "b"}, Error{.cause = "why"}};
  const auto want =
      std::get<msg::Want>(receive_body(kWantTag, encode(sent)).value_or(Envelope{}).message);
  EXPECT_EQ(Fields<msg::Want>::of(want),
            std::tie(sent.part, sent.chunks, sent.withdrawn, sent.plan, sent.newest_first));
}

TEST(Wire, ANewerReaderKeepsItsDefaults) {
  const auto want = decode<LongerWant>(encode(msg::Want{.chunks = {{3, 4}}}));
  EXPECT_THAT(want.chunks, ElementsAre(weightcast::Run{3, 4}));
  EXPECT_THAT(want.hints, ElementsAre("unset"));
  EXPECT_THAT(decode<LongerWant>(encode(LongerWant{.hints = {}})).hints, ElementsAre());
}

TEST(Wire, AnUnknownMessageIsSkipped) { EXPECT_FALSE(receive_body(9000, encode(LongerWant{}))); }

TEST(Wire, NoTagIsUsedTwice) {
  const auto& numbers = MessageTags::kNumbers;
  EXPECT_EQ(std::set(numbers.begin(), numbers.end()).size(), numbers.size());
}

// These exact bytes are the formats. A later release must still read them.
TEST(Wire, EachVersionHasAStableForm) {
  const msg::Read read{
      "/r", Part::digest, {{.pin = {.key = "k", .size = 300}, .offset = 2, .lengths = {7}}}};
  const auto body = [&](std::uint16_t version) {
    const Frame frame = make_frame(0, read, version);
    return to_hex(frame->substr(kFrameHeaderBytes, frame->size() - kFrameHeaderBytes - 8));
  };
  EXPECT_EQ(body(1), "002d022f720101016b00ac02000000020107");
  EXPECT_EQ(body(2),
            "002d0a022f7210011a180a160a0e0a016b120018ac0220002800300010021a02080720002a00");
}

// Adds "PATH=TYPE" for each number and string in a T. The path is that of the fields' numbers.
template <class T>
void add_fields(const std::string& path, std::set<std::string>& fields) {
  if constexpr (std::is_enum_v<T>) {
    fields.insert(path + "=enum");
  } else if constexpr (std::integral<T>) {
    fields.insert(fmt::format("{}={}{}", path, std::signed_integral<T> ? 's' : 'u',
                              std::numeric_limits<T>::digits));
  } else if constexpr (std::same_as<T, Seconds>) {
    fields.insert(path + "=time");
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, Digest>) {
    fields.insert(path + "=bytes");
  } else if constexpr (requires { typename T::value_type; }) {
    add_fields<typename T::value_type>(path + ".1", fields);
  } else {
    fields.insert(path + "=struct");
    const T blank{};
    int number = 0;
    std::apply(
        [&]<class... Each>(const Each&...) {
          (add_fields<Each>(fmt::format("{}.{}", path, ++number), fields), ...);
        },
        Fields<T>::of(blank));
  }
}

// Fails if a field has been removed, or put anywhere but at the end of its struct.
TEST(Wire, EveryFieldOfVersion2KeepsItsNumberAndType) {
  std::set<std::string> fields;
  [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    (add_fields<std::variant_alternative_t<Index, Message>>(
         std::to_string(MessageTags::kNumbers[Index]), fields),
     ...);
  }(std::make_index_sequence<std::variant_size_v<Message>>());
  add_fields<Catalog>("catalog", fields);
  add_fields<Order>("order", fields);
  std::ifstream file(WEIGHTCAST_TESTS_FOLDER "/formats/wire-v2.txt");
  const std::set<std::string> released{std::istream_iterator<std::string>(file), {}};
  std::vector<std::string> gone;
  std::vector<std::string> added;
  std::ranges::set_difference(released, fields, std::back_inserter(gone));
  std::ranges::set_difference(fields, released, std::back_inserter(added));
  EXPECT_THAT(gone, ElementsAre());
  EXPECT_EQ(fmt::format("{}", fmt::join(added, " ")), "") << "Add these to wire-v2.txt";
}

TEST(Wire, CarriesTheExtremes) {
  for (const std::int64_t value : {INT64_MIN, std::int64_t{-1}, std::int64_t{0}, INT64_MAX})
    EXPECT_EQ(decode<std::optional<std::int64_t>>(encode(std::optional(value))), value);
  EXPECT_EQ(decode<std::optional<std::uint64_t>>(encode(std::optional(UINT64_MAX))), UINT64_MAX);
}

TEST(Wire, RefusesWhatDoesNotFit) {
  EXPECT_THROW(decode<std::optional<std::uint8_t>>(encode(std::optional(256U))), Failure);
  EXPECT_THROW(decode<std::optional<bool>>(encode(std::optional(2U))), Failure);
  EXPECT_THROW(decode<std::optional<EntryKind>>(encode(std::optional(3U))), Failure);
  EXPECT_THROW(decode<std::optional<std::string>>(encode(std::optional(3U))), Failure);
  EXPECT_THROW(decode<msg::Ask>("\x08" + std::string(11, '\xff')), Failure);
  EXPECT_THROW(decode<msg::Warning>("\x0a\x7f"), Failure);
  EXPECT_THROW(decode<std::vector<NodeReport>>(encode(std::vector<msg::List>(1000))), Failure);
}

TEST(Wire, TwoSidesUseTheHighestVersionInCommon) {
  const auto greeting = [](Versions versions) {
    return Greeting::decode(Credentials{.versions = versions}.greeting().encode())
        .value_or(Greeting{});
  };
  const Credentials ours{.versions = {2, 4}};
  EXPECT_FALSE(ours.objection_to(greeting({3, 9})));
  EXPECT_EQ(ours.version_for(greeting({3, 9})), 4);
  EXPECT_EQ(ours.version_for(greeting({1, 2})), 2);
  EXPECT_THAT(ours.objection_to(greeting({5, 6})).value_or(Error{}).cause,
              HasSubstr("version 5 to 6, and this one 2 to 4"));
  // Release 0.1.0 leaves the highest at zero.
  EXPECT_THAT(ours.objection_to(greeting({1, 0})).value_or(Error{}).cause, HasSubstr("0.1.0"));
}

}  // namespace

}  // namespace weightcast
