// libfabric, loaded at run time. All but a few of its functions are inline calls through an
// object's own table, so its headers are needed for building, and the library only where RDMA is
// used.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>

namespace weightcast {

struct Libfabric {
  // Loads it, which may take a fifth of a second. Throws Failure (transport). Thread-safe.
  static const Libfabric& get();

  [[nodiscard]] std::string version_text() const;

  decltype(&::fi_version) version = nullptr;
  decltype(&::fi_getinfo) getinfo = nullptr;
  decltype(&::fi_dupinfo) dupinfo = nullptr;
  decltype(&::fi_freeinfo) freeinfo = nullptr;
  decltype(&::fi_fabric) fabric = nullptr;
  const char* (*strerror)(int) = nullptr;
};

struct FabricCloser {
  void operator()(fi_info* info) const { Libfabric::get().freeinfo(info); }
  void operator()(auto* object) const { ::fi_close(&object->fid); }
};

template <class Object>
using FabricPtr = std::unique_ptr<Object, FabricCloser>;

}  // namespace weightcast
