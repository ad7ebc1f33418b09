#include "launch/orders.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>

#include "base/fail.h"
#include "base/strings.h"
#include "wire/public_fields.h"

namespace weightcast {

template <>
struct Fields<Invitation> {
  static auto of(auto& invitation) {
    auto& m = invitation.membership;
    auto& o = invitation.options;
    return std::tie(m.rank, m.size, m.host, m.credentials.token, m.status_address.ip,
                    m.status_address.port, m.coordinator, m.coordinator_contact, m.local, o.tls,
                    o.no_auth, o.token, o.interfaces, o.port_range, o.peer_timeout, o.join_timeout,
                    invitation.settings, m.locality);
  }
};

namespace {

// "weightcast VERSION HEX". The first two words stay as they are in every version.
std::string to_line(const std::string& bytes) {
  return fmt::format("weightcast {} {}\n", kMemberVersions.lowest, to_hex(bytes));
}

std::string from_line(std::string_view line) {
  const auto words = split(trim(line), ' ');
  const auto version = words.size() == 3 ? parse_unsigned(words[1]) : std::nullopt;
  if (version && (*version < kMemberVersions.lowest || *version > kProtocolVersion)) {
    fail_protocol(fmt::format("rank 0 speaks protocol version {}, and this host's weightcast {}",
                              *version, kProtocolVersion));
  }
  auto bytes = version && words[0] == "weightcast" ? from_hex(words[2]) : std::nullopt;
  if (!bytes) {
    fail(ErrorCode::protocol, "standard input does not hold instructions from rank 0",
         "use --hosts or --local to start members, with a remote shell that passes input through");
  }
  return std::move(*bytes);
}

bool is_fabric_setting(std::string_view setting) {
  const auto starts = [&](std::string_view start) { return setting.starts_with(start); };
  return (starts("NCCL_") && !starts("NCCL_HOSTID=")) || starts("FI_") ||
         starts("WEIGHTCAST_LIBCURL=") || starts("WEIGHTCAST_LIBFABRIC=") ||
         starts("WEIGHTCAST_NCCL=") || starts("WEIGHTCAST_CUDA=");
}

}  // namespace

Invitation invitation_from(const Membership& leader, const GroupOptions& options,
                           const Contact& contact) {
  return {.membership = {.size = leader.size,
                         .credentials = leader.credentials,
                         .status_address = leader.status_address,
                         .coordinator = leader.host,
                         .coordinator_contact = contact,
                         .local = leader.local},
          .options = options};
}

std::vector<std::string> fabric_settings() {
  std::vector<std::string> settings;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (is_fabric_setting(*variable)) settings.emplace_back(*variable);
  }
  return settings;
}

void adopt_settings(const std::vector<std::string>& settings) {
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (!is_fabric_setting(setting) || equals == std::string::npos) continue;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): see the declaration
    ::setenv(setting.substr(0, equals).c_str(), setting.substr(equals + 1).c_str(), 0);
  }
}

std::string write_invitation(const Invitation& invitation) { return to_line(encode(invitation)); }

std::string write_order(const Order& order) { return to_line(encode(order)); }

Invitation read_invitation(std::string_view line) {
  auto invitation = decode<Invitation>(from_line(line));
  invitation.membership.credentials.tls = invitation.options.tls;
  return invitation;
}

Order read_order(std::string_view line) { return decode<Order>(from_line(line)); }

}  // namespace weightcast
