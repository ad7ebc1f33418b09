#pragma once

#include <variant>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

enum ExitStatus : std::uint8_t {
  kSuccess = 0,
  kFailed = 1,  // this member, or the job
  kWrongUsage = 2,
  kAnotherFailed = 3,
};

struct Output {
  bool json = false;
  bool quiet = false;
  bool verbose = false;
  bool allow_partial = false;
};

struct TransferCommand {
  GroupOptions group;
  Transfer transfer;
  Output output;
};

struct SpecCommand {
  std::string path;
  SpecOptions options;
  Output output;
};

struct BenchCommand {
  GroupOptions group;
  BenchOptions options;
  Output output;
};

struct AgentCommand {
  AgentOptions options;
  Output output;
};

struct CacheCommand {
  CacheOptions options;
  Output output;
};

struct OnceCommand {
  GroupOptions group;
  std::vector<std::string> words;
  std::optional<Seconds> timeout;
  Output output;
};

struct PublishCommand {
  std::string folder;
  Seconds settle{2};
  LiveOptions options;
  Output output;
};

struct SubscribeCommand {
  std::string address;
  std::string folder;
  std::vector<std::string> words;
  LiveOptions options;
  Output output;
};

struct StatusCommand {
  StatusOptions options;
  bool watch = false;
};

struct DoctorCommand {
  std::vector<std::string> folders;
  bool json = false;
};

// What --hosts and --local run on the other hosts.
struct MemberCommand {};

// An ExitStatus if there is nothing left to do, as after --help. Throws Failure (usage or limit).
using Command = std::variant<ExitStatus, TransferCommand, SpecCommand, AgentCommand, OnceCommand,
                             StatusCommand, BenchCommand, DoctorCommand, MemberCommand,
                             PublishCommand, SubscribeCommand, CacheCommand>;
Command parse_arguments(int argc, const char* const* argv);

}  // namespace weightcast::cli
