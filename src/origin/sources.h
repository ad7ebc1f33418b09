// From what the user typed to origins.
#pragma once

#include "origin/origin.h"
#include "origin/web/hub.h"
#include "transport/transports.h"
#include "weightcast/options.h"

namespace weightcast {

bool is_url(std::string_view source);

// A URL's login and query may be credentials, so they go neither into a message nor to another
// member. What is left says that something was taken out, and no longer leads anywhere.
std::string without_secrets(const std::string& source);

// Whether it is on the Hub, in S3 or on a web server.
bool is_web_source(const std::string& source);
bool is_hub_source(const std::string& source);
// The store that this user has set for such a source, in place of AWS's. Otherwise empty. Throws
// Failure.
std::string s3_endpoint_for(const std::string& source);

// The same source for a process with another working directory.
std::string anchored(const std::string& source);

// All that it takes to read from agents.
struct AgentAccess {
  AgentAccess(const GroupOptions& group, const TransferOptions& transfer);
  [[nodiscard]] std::shared_ptr<Origin> origin(std::string name, std::string host,
                                               std::uint16_t port, std::string path) const;

  std::function<std::string()> token;  // looks for it when it is called. Empty under --no-auth
  bool tls;
  std::shared_ptr<Transports> transports;
};

struct OriginOptions {
  HubUse hub;
  bool request_payer = false;
};

// Throws Failure (usage).
std::shared_ptr<Origin> make_origin(const std::string& source, const AgentAccess& agents,
                                    const OriginOptions& options = {});

// Throws Failure (usage) unless the source is a repository of the Hub.
HubAddress hub_address_of(const std::string& source);

}  // namespace weightcast
