// Raising and catching Errors. The engine fills in a host that has been left empty.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>

#include "weightcast/error.h"

namespace weightcast {

// What fail_system throws if a file is not there, or no longer. NFS reports a file that another
// client removes while we look at it as stale, and a mount that has lost its export likewise. So
// catch this only around files that others may remove.
class FileGone : public Failure {
 public:
  using Failure::Failure;
};

Error make_error(ErrorCode code, std::string cause, std::string remedy);

[[noreturn]] void fail(ErrorCode code, std::string cause, std::string remedy);
[[noreturn]] void fail_at(ErrorCode code, std::string path, std::string cause, std::string remedy);
// "cannot ACTION: REASON", with the usual remedy for that reason.
[[noreturn]] void fail_system(ErrorCode code, int number, std::string_view action,
                              std::string_view path);
// For input from a peer that no correct peer sends.
[[noreturn]] void fail_protocol(std::string cause);

std::string system_reason(int number);

// Names the host, unless the error already does.
Error on_host(Error error, std::string_view host);

}  // namespace weightcast
