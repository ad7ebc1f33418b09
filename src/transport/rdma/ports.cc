#include "transport/rdma/ports.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

// "ACTIVE" of "4: ACTIVE".
std::string named_state(const std::string& path) {
  const std::string text = read_kernel_file(path);
  return std::string(trim(std::string_view(text).substr(text.find(':') + 1)));
}

std::optional<Error> port_problem(const RdmaPort& port, const std::string& physical_state) {
  if (port.state == "ACTIVE") return std::nullopt;
  const bool unmanaged = port.state == "INIT" || port.state == "ARMED";
  return make_error(ErrorCode::transport,
                    fmt::format("port {} of {} is {} (its physical state is {})", port.number,
                                port.device, lower_case(port.state), physical_state),
                    unmanaged ? "start a subnet manager, such as opensm, on this fabric"
                              : "check its cable and its switch port, and bring its interface up");
}

std::optional<Error> access_problem(const std::string& root, const std::string& device) {
  const std::string verbs = join_path(root, "sys/class/infiniband_verbs");
  for (const std::string& name : names_in_folder(verbs)) {
    if (read_kernel_file(join_path(verbs, name + "/ibdev")) != device) continue;
    const std::string node = join_path(root, "dev/infiniband/" + name);
    if (::access(node.c_str(), R_OK | W_OK) == 0) return std::nullopt;
    return Error{
        .code = ErrorCode::transport,
        .path = node,
        .cause = fmt::format("cannot open {}: {}", device, system_reason(errno)),
        .remedy = "give this user access, or this container the devices in /dev/infiniband"};
  }
  return make_error(ErrorCode::transport, device + " is not open to programs",
                    "load the kernel module ib_uverbs");
}

}  // namespace

std::vector<RdmaPort> list_rdma_ports(const std::string& root) {
  std::vector<RdmaPort> ports;
  const std::string devices = join_path(root, "sys/class/infiniband");
  for (const std::string& device : names_in_folder(devices)) {
    const std::string folder = join_path(devices, device + "/ports");
    for (const std::string& number : names_in_folder(folder)) {
      const std::string at = join_path(folder, number);
      RdmaPort port{.device = device,
                    .number = number,
                    .state = named_state(at + "/state"),
                    .link_layer = read_kernel_file(at + "/link_layer"),
                    .rate = read_kernel_file(at + "/rate")};
      port.problem = port_problem(port, named_state(at + "/phys_state"));
      if (!port.problem) port.problem = access_problem(root, device);
      ports.push_back(std::move(port));
    }
  }
  return ports;
}

}  // namespace weightcast
