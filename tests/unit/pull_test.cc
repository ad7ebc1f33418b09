#include <numeric>
#include <set>

#include "origin/origin.h"
#include "origin/sources.h"
#include "origin/web/aws.h"
#include "plan/piece_size.h"
#include "plan/shares.h"
#include "plan/stream_count.h"
#include "support.h"
#include "wire/catalog_pages.h"

namespace weightcast {
namespace {

using Given = std::map<Rank, ChunkList>;

Given given_by(Shares& shares) {
  Given given;
  for (const Shares::Order& order : shares.take_orders())
    std::ranges::copy(order.chunks, std::back_inserter(given[order.rank]));
  return given;
}

Shares shares_among(const std::vector<Rank>& relays, ChunkId chunks, bool indivisible = false) {
  Shares shares(chunks, indivisible);
  shares.set_relays(relays);
  for (const Rank rank : relays) shares.on_inventory(rank, {}, true);
  return shares;
}

TEST(Shares, NothingIsFetchedUntilEveryRelayHasSaidWhatItHolds) {
  Shares shares(6, false);
  shares.set_relays({0, 1});
  shares.on_inventory(0, {}, true);
  shares.on_ask(0, 2);
  EXPECT_THAT(given_by(shares), IsEmpty());
  shares.on_inventory(1, to_runs({0, 1, 3}), false);
  EXPECT_EQ(given_by(shares), (Given{{0, {2, 4}}, {1, {0, 1, 3}}}));
}

TEST(Shares, NoMemberTakesMoreThanItsPartOfWhatIsLeft) {
  Shares shares = shares_among({0, 1, 2}, 6);
  shares.on_ask(1, 100);
  EXPECT_EQ(given_by(shares), (Given{{1, {0, 1}}}));
}

TEST(Shares, WhatCannotBeSplitGoesToOneMember) {
  Shares shares = shares_among({0, 1}, 3, true);
  shares.on_ask(0, 1);
  shares.on_ask(1, 1);
  EXPECT_EQ(given_by(shares), (Given{{0, {0, 1, 2}}}));
}

TEST(Shares, ALostKeepersChunksGoToTheNextInTheRing) {
  Shares shares = shares_among({2, 0, 1}, 6);
  shares.on_ask(1, 2);
  given_by(shares);
  shares.forget(1);
  EXPECT_EQ(given_by(shares), (Given{{1, {}}, {2, {0, 1}}}));
}

TEST(Shares, AChunkIsStrandedOnlyWhenNoRelayCanFetch) {
  Shares shares = shares_among({0, 1}, 4);
  shares.on_ask(0, 2);
  given_by(shares);
  shares.on_given_back(0, {1});
  shares.on_unable(0);
  given_by(shares);
  EXPECT_EQ(shares.stranded(), std::nullopt);
  shares.on_unable(1);
  EXPECT_EQ(shares.stranded(), 1);
}

TEST(Shares, ALargeGroupSendsOnlySomeMembersToTheOrigin) {
  std::vector<Rank> relays(10 * kMostFetchers);
  std::iota(relays.begin(), relays.end(), 0);
  Shares shares = shares_among(relays, 10'000);
  std::set<Rank> fetchers;
  std::multiset<ChunkId> fetched;
  for (int round = 0; round < 1000; ++round) {
    for (const Rank rank : relays) shares.on_ask(rank, 3);
    for (const auto& [rank, chunks] : given_by(shares)) {
      fetchers.insert(rank);
      fetched.insert(chunks.begin(), chunks.end());
    }
  }
  EXPECT_EQ(fetchers.size(), kMostFetchers);
  EXPECT_EQ(fetched.size(), 10'000);
  EXPECT_EQ(std::set(fetched.begin(), fetched.end()).size(), 10'000);
}

// Where it settles if each connection may have a rate of 1, and all together `link`.
std::size_t settle(StreamCount& streams, double link) {
  for (int piece = 0; piece < 1000; ++piece) {
    const std::size_t busy = streams.allowed();
    streams.on_piece(streams.epoch(), std::min(1.0, link / static_cast<double>(busy)), busy);
  }
  return streams.allowed();
}

TEST(PieceSize, GrowsToASecondsWorthAndShrinksTowardsTheEnd) {
  PieceSize pieces;
  std::vector<std::size_t> sizes;
  for (int round = 0; round < 5; ++round) {
    sizes.push_back(pieces.next(100));
    pieces.on_piece(sizes.back(), 200, 1);
  }
  EXPECT_EQ(sizes, (std::vector<std::size_t>{4, 16, 64, 200, 200}));
  EXPECT_EQ(pieces.next(1), 100);
  EXPECT_EQ(pieces.next(0), 10);
  EXPECT_EQ(PieceSize(0).next(100), 1);
}

TEST(StreamCount, DoublesOnlyWhileThatPays) {
  for (const auto& [link, expected] : {std::pair(2, 4), {16, 16}, {25, 32}, {1000, 48}}) {
    StreamCount streams(4, 48);
    EXPECT_EQ(settle(streams, link), expected) << link;
  }
}

TEST(StreamCount, NeverReturnsToANumberThatADoublingWasThrottledAt) {
  StreamCount streams(4, 64);
  for (int piece = 0; piece < 4; ++piece) streams.on_piece(streams.epoch(), 1, 4);
  ASSERT_EQ(streams.allowed(), 8);
  streams.on_throttled();
  streams.on_throttled();
  EXPECT_EQ(streams.allowed(), 2);
  EXPECT_EQ(settle(streams, 1000), 4);
}

TEST(Layout, ACutEndsAChunk) {
  const Layout layout(manifest_of({file("a", 10'000), file("b", 5)}), {4096, 4096}, {{0, 5000}});
  std::vector<std::uint64_t> ends;
  ends.reserve(layout.chunk_count());
  for (ChunkId chunk = 0; chunk < layout.chunk_count(); ++chunk)
    ends.push_back(layout.extent(chunk).offset + layout.extent(chunk).length);
  EXPECT_THAT(ends, ElementsAre(4096, 5000, 8192, 10'000, 5));
}

TEST(Cutter, GivesTheSameChunksHoweverTheBytesArrive) {
  const std::string bytes = "--abcdefgh++";
  for (std::size_t step = 1; step <= bytes.size(); ++step) {
    std::vector<std::string> chunks;
    const Stretch stretch{.lengths = {3, 1, 4}};
    const TakeChunk take = [&](const ReadChunk& chunk) {
      EXPECT_EQ(chunk.digest, digest_of(chunk.bytes));
      chunks.emplace_back(chunk.bytes.begin(), chunk.bytes.end());
    };
    Cutter cutter(stretch, take, 2);
    for (std::size_t at = 0; at < bytes.size(); at += step)
      cutter.add(std::string_view(bytes).substr(at, step));
    EXPECT_TRUE(cutter.done());
    EXPECT_THAT(chunks, ElementsAre("abc", "d", "efgh"));
  }
}

// The seconds of pauses after which it gives up on an origin that always fails so.
double endurance(const RetryableError& error, Backoff backoff = Backoff(Seconds(60))) {
  const Clock::time_point start;
  Clock::time_point now = start;
  while (const auto pause = backoff.after(error, {}, now)) now += to_duration(*pause);
  return Seconds(now - start).count();
}

TEST(Backoff, AnOriginThatWasNeverReachedIsSoonGivenUp) {
  const RetryableError unreachable(RetryableError::Kind::unreachable, {});
  EXPECT_LT(endurance(unreachable), 4);
  Backoff after_contact(Seconds(60));
  after_contact.on_progress();
  EXPECT_THAT(endurance(unreachable, after_contact), testing::DoubleNear(64, 4));
}

TEST(Backoff, RequestsToWaitAreHonouredButNotForEver) {
  EXPECT_THAT(endurance({RetryableError::Kind::throttled, {}, Seconds(300)}),
              testing::DoubleNear(600.5, 0.5));
  EXPECT_EQ(endurance({RetryableError::Kind::throttled, {}, Seconds(86'400)}), 0);
}

TEST(Sources, ALoginOrAQueryIsNeverShown) {
  for (const char* source : {"https://user:secret@host/file", "http://host/file?key=secret",
                             "HTTPS://secret@host:1/file"}) {
    EXPECT_THAT(without_secrets(source), testing::Not(HasSubstr("secret"))) << source;
    EXPECT_THAT(without_secrets(source), HasSubstr("/file"));
  }
  EXPECT_EQ(without_secrets("https://user:secret?x@host/file"), "https://<hidden>");
  EXPECT_EQ(without_secrets("hf://org/model@main"), "hf://org/model@main");
  EXPECT_EQ(without_secrets("/data/what?"), "/data/what?");
}

// The "GET Object" example in Amazon S3's reference for signature version 4.
TEST(Aws, SignsAsAmazonDoes) {
  HttpRequest request{
      .url = {.scheme = "https", .host = "examplebucket.s3.amazonaws.com", .path = "/test.txt"},
      .headers = {{"range", "bytes=0-9"}}};
  sign_for_s3(request, {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"},
              "us-east-1", parse_time("2013-05-24T00:00:00Z").value_or(0));
  EXPECT_THAT(
      request.headers["authorization"],
      testing::EndsWith("f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"));
}

TEST(Url, NoRedirectGivesUpTls) {
  const Url plain{.scheme = "http", .host = "a"};
  const Url safe{.scheme = "https", .host = "b"};
  EXPECT_NO_THROW(plain.require_as_safe(safe));
  EXPECT_THAT(error_of([&] { safe.require_as_safe(plain); }).cause, HasSubstr("without TLS"));
}

TEST(Catalog, APinMustFitItsFileAndStayBelowTheRoot) {
  for (const Pin& pin :
       {Pin{.version = "short", .access = Pin::Access::literal}, Pin{.key = "a/../../secret"}}) {
    Catalog catalog;
    catalog.replicas.resize(1);
    catalog.append(file("ref", 40), pin);
    CatalogReader reader;
    EXPECT_THROW(for (const Message& page : pack_catalog(catalog)) reader.take(page), Failure);
  }
}

}  // namespace
}  // namespace weightcast
