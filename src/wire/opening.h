// The records that open every connection. All have a fixed size, so a stranger can make us neither
// allocate nor read past them.
//
//   caller                      listener
//   Greeting            ->
//                       <-      Greeting
//   Introduction, proof ->
//                       <-      Verdict, proof
//   if either Greeting asks for it, the handshake of TLS, keyed from the token and the above
//
// The Greeting's size, magic and version fields stay as they are in every version, so that any two
// releases can tell each other why they cannot talk. Release 0.1.0 sends and reads only the lowest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "wire/messages.h"

namespace weightcast {

inline constexpr std::uint16_t kDefaultPort = 29700;
inline constexpr std::uint16_t kAgentPort = 18080;

struct Greeting {
  static constexpr std::size_t kBytes = 64;
  static constexpr std::size_t kChallengeBytes = 32;

  static constexpr std::uint64_t kAnyJob =
      UINT64_MAX;  // for an agent, or for asking for the status

  Versions versions = kMemberVersions;
  bool authenticates = true;
  bool encrypts = false;
  std::uint64_t job = 0;  // tells apart two jobs whose ports happen to be the same
  std::string challenge;

  [[nodiscard]] std::string encode() const;
  // Empty if the bytes are not from weightcast.
  static std::optional<Greeting> decode(std::string_view bytes);
  static bool may_start_with(char byte);
};

enum class Purpose : std::uint8_t {
  join,           // a member's connection to the coordinator
  link,           // a receiver's connection to its upstream, for wants and digests
  bulk,           // a stream of chunks that belongs to a link
  ring,           // a link of the health ring
  status,         // someone who asks for a report, in the line protocol
  origin,         // someone who lists and reads the files of an agent, or of a pull's proxy
  relay,          // a member that takes a large message of the coordinator's from another member
  claim,          // a member that offers to coordinate
  reversed_link,  // as `link` and `bulk`, but opened by the upstream
  reversed_bulk,
  subscribe,  // a node's connection to a publisher of live weights
  swarm,      // an agent's connection to another, of which one may be or know the tracker
  last = swarm,
};

inline bool is_of_a_link(Purpose purpose) {
  return purpose == Purpose::link || purpose == Purpose::bulk ||
         purpose == Purpose::reversed_link || purpose == Purpose::reversed_bulk;
}

struct Introduction {
  static constexpr std::size_t kBytes = 33;

  Purpose purpose = Purpose::join;
  Rank from = 0;
  Rank to = 0;
  std::uint64_t group = 0;  // 0 until the caller has joined
  TransferId transfer = 0;
  // Or for a claim, and for a join that is not made at a known address, the group's rendezvous.
  std::uint64_t link = 0;

  [[nodiscard]] std::string encode() const;
  static std::optional<Introduction> decode(std::string_view bytes);
};

enum class Verdict : std::uint8_t {
  accepted,
  wrong_token,
  wrong_member,  // this address leads to someone other than the member that was meant
};

inline constexpr std::size_t kProofBytes = 32;

}  // namespace weightcast
