// The one error type, from the failing system call to the user's screen.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weightcast {

// The numbers travel between members, so new codes go at the end.
enum class ErrorCode : std::uint8_t {
  usage,              // an option is wrong, or two contradict each other
  source,             // the source is missing or cannot be read
  source_changed,     // the source changed under the transfer
  destination,        // the destination cannot take the files
  conflict,           // two members hold different content at one path
  limit,              // a stated limit was passed
  network,            // an address cannot be resolved, bound or reached
  auth,               // the token is missing or differs
  protocol,           // a peer speaks another version, or sent nonsense
  mismatch,           // members disagree on the group or on the transfer
  timeout,            // a deadline passed
  member_lost,        // a member died, left or fell silent
  corrupt,            // bytes kept failing their digest
  cancelled,          // somebody asked to stop
  internal,           // a fault in weightcast, or the process ran out of memory or threads
  first_rank_failed,  // the rank that this one waited for says so; see FirstRank
  transport,          // RDMA or NCCL cannot be used, or has failed
};

// The enumerator's name, as `--json` prints it.
std::string_view to_string(ErrorCode code);

// The fields hold raw bytes. Only what the functions give is safe to print.
struct Error {
  ErrorCode code = ErrorCode::internal;
  std::string host;    // where it happened
  std::string path;    // empty if no file is concerned
  std::string cause;   // what went wrong, with the system's reason
  std::string remedy;  // what the user can do about it

  // "HOST: PATH: CAUSE; REMEDY" on one line, with control characters escaped.
  [[nodiscard]] std::string message() const;
  // The fields by name, each safe to print, as `--json` has them.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> details() const;
};

// The exception that carries an Error.
class Failure : public std::runtime_error {
 public:
  explicit Failure(Error error);
  [[nodiscard]] const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

// The exception being handled, as an Error. Call it only while a std::exception is being caught.
Error current_error();

}  // namespace weightcast
