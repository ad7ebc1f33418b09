#include "base/fail.h"

#include <fmt/core.h>

#include <array>
#include <new>
#include <system_error>
#include <utility>

#include "base/exhaustion.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

std::string remedy_for(int number) {
  switch (number) {
    case ENOENT:
      return "check the path";
    case EACCES:
    case EPERM:
      return "give this user access, or choose another path";
    case EROFS:
      return "choose a path on a writable file system";
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return "make room there or choose another disk, then run again";
    case EMFILE:
    case ENFILE:
      return open_files_remedy();
    case ENOMEM:
      return no_memory_error().remedy;
    case ENOTDIR:
    case EEXIST:
      return "a file is in the way; move it or choose another path";
    case ELOOP:
      return "repair or remove the looping link";
    case ENAMETOOLONG:
      return "use a shorter path";
    case EIO:
    case ESTALE:
      return "check the disk or the mount, then run again";
    default:
      return "remove the cause, then run again";
  }
}

}  // namespace

std::string_view to_string(ErrorCode code) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"usage", "source", "source_changed", "destination", "conflict", "limit", "network", "auth",
       "protocol", "mismatch", "timeout", "member_lost", "corrupt", "cancelled", "internal",
       "first_rank_failed", "transport"});
  static_assert(kNames.size() == static_cast<std::size_t>(ErrorCode::transport) + 1);
  return kNames.at(static_cast<std::size_t>(code));
}

std::string Error::message() const {
  std::string text;
  if (!host.empty()) text += host + ": ";
  if (!path.empty()) text += path + ": ";
  text += cause;
  if (!remedy.empty()) text += "; " + remedy;
  return printable(text);
}

std::vector<std::pair<std::string, std::string>> Error::details() const {
  return {{"code", std::string(to_string(code))},
          {"host", printable(host)},
          {"path", printable(path)},
          {"cause", printable(cause)},
          {"remedy", printable(remedy)}};
}

Failure::Failure(Error error) : std::runtime_error(error.message()), error_(std::move(error)) {}

Error make_error(ErrorCode code, std::string cause, std::string remedy) {
  return {.code = code, .cause = std::move(cause), .remedy = std::move(remedy)};
}

void fail(ErrorCode code, std::string cause, std::string remedy) {
  throw Failure(make_error(code, std::move(cause), std::move(remedy)));
}

void fail_at(ErrorCode code, std::string path, std::string cause, std::string remedy) {
  Error error = make_error(code, std::move(cause), std::move(remedy));
  error.path = std::move(path);
  throw Failure(std::move(error));
}

void fail_system(ErrorCode code, int number, std::string_view action, std::string_view path) {
  Error error = make_error(code, fmt::format("cannot {}: {}", action, system_reason(number)),
                           remedy_for(number));
  error.path = path;
  if (number == ENOENT || number == ESTALE) throw FileGone(std::move(error));
  throw Failure(std::move(error));
}

void fail_protocol(std::string cause) {
  fail(ErrorCode::protocol, std::move(cause), "run the same release of weightcast on every member");
}

std::string system_reason(int number) { return std::generic_category().message(number); }

Error current_error() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.error();
  } catch (const std::bad_alloc&) {
    return no_memory_error();
  } catch (const std::exception& exception) {
    // Libraries say in many ways that they got no descriptor or no thread.
    if (auto error = find_exhaustion()) return *error;
    return make_error(ErrorCode::internal, exception.what(), "please report this as a bug");
  }
}

Error on_host(Error error, std::string_view host) {
  if (error.host.empty()) error.host = host;
  return error;
}

}  // namespace weightcast
