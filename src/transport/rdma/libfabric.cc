#include "transport/rdma/libfabric.h"

#include <fmt/core.h>

#include <csignal>
#include <map>

#include "base/library.h"
#include "base/pinned.h"
#include "base/system.h"

namespace weightcast {
namespace {

// Libraries that some builds of libfabric depend on take over these signals when they are loaded.
class KeptSignals : Pinned {
 public:
  KeptSignals() {
    for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT})
      ::sigaction(number, nullptr, &actions_[number]);
  }
  ~KeptSignals() {
    for (const auto& [number, action] : actions_) ::sigaction(number, &action, nullptr);
  }

 private:
  std::map<int, struct sigaction> actions_;
};

Libfabric load_libfabric() {
  // Its cache of registrations rewrites the C library's mmap() under running threads, and opens
  // every region for writing. We register each pool once, and have no use for it.
  set_unless_set("FI_MR_CACHE_MAX_COUNT", "0");
  // On older kernels, the efa provider would otherwise abort a process that forks.
  set_unless_set("FI_EFA_FORK_SAFE", "1");
  const KeptSignals kept;
  const Library library({.title = "libfabric",
                         .files = {"libfabric.so.1", "/opt/amazon/efa/lib/libfabric.so.1",
                                   "/opt/amazon/efa/lib64/libfabric.so.1"},
                         .variable = "WEIGHTCAST_LIBFABRIC",
                         .remedy = "install it (libfabric1 on Debian and Ubuntu)"});
  return {library.find("fi_version"),  library.find("fi_getinfo"), library.find("fi_dupinfo"),
          library.find("fi_freeinfo"), library.find("fi_fabric"),  library.find("fi_strerror")};
}

}  // namespace

const Libfabric& Libfabric::get() {
  static const Libfabric kLoaded = load_libfabric();
  return kLoaded;
}

std::string Libfabric::version_text() const {
  return fmt::format("{}.{}", FI_MAJOR(version()), FI_MINOR(version()));
}

}  // namespace weightcast
