// A long-lived server: of folders, for `pull` and for transfer specs, and of a node's part of the
// cluster cache.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "weightcast/options.h"

namespace weightcast {

struct AgentOptions {
  std::vector<std::string> exports;  // the folders to serve. Nothing outside them is read
  std::string listen = "18080";      // PORT, or IP[:PORT]. Port 0 takes any that is free

  // As in GroupOptions. With `no_auth`, anyone who reaches the port can read the exports.
  std::string token;
  std::string token_file;
  bool no_auth = false;
  bool tls = false;  // encrypt for every caller, and not only for those that ask

  // As in TransferOptions, for callers that ask for RDMA. Never `nccl`.
  Transport transport = Transport::automatic;
  std::vector<std::string> rdma_devices;

  // Called from any of the agent's threads, one at a time. The text is safe to print.
  std::function<void(LogLevel, std::string_view)> on_log;

  Compression compress = Compression::automatic;

  // The folder in which it keeps what is pulled through it. The rest applies only with this.
  std::string cache;
  std::uint64_t cache_size = 0;    // in bytes; 0 leaves a tenth of the disk free
  std::vector<std::string> peers;  // HOST[:PORT]. A name may have many addresses, and be this host
  std::vector<std::string> allow;  // prefixes of the sources that it may fetch; hf:// if empty
  std::string hub;                 // [IP:]PORT at which to answer as a Hugging Face endpoint
  // As in GroupOptions.
  std::string locality;
  std::vector<std::string> interfaces;
  Seconds peer_timeout{60};
};

// Serves on threads of its own for as long as it lives. Thread-safe.
class Agent {
 public:
  // Throws Failure if an export, the cache, the token or a port cannot be used.
  explicit Agent(const AgentOptions& options);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  // Closes every connection. Their other ends try again, or turn to another source.
  ~Agent();

  [[nodiscard]] std::uint16_t port() const;
  // 0 without `hub`.
  [[nodiscard]] std::uint16_t hub_port() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace weightcast
