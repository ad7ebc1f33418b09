#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "dataplane/host_context.h"
#include "net/name_dialer.h"

namespace weightcast {

// Calls rank 0 until it answers, since the members may start in any order. Rank 0 may also have
// been lost, so meanwhile it looks for other members, which say who coordinates now.
class Joiner {
 public:
  // Exactly one is called. The Joiner may be destroyed from inside it.
  struct Handlers {
    std::function<void(Socket, const Endpoint&)> on_connected;
    std::function<void(const Error&)> on_refused;  // trying again cannot help
  };

  Joiner(const HostContext& context, Seconds first_pause, std::optional<Contact> referred,
         Handlers handlers);

  // Why rank 0 has not been reached yet, with the remedy.
  [[nodiscard]] Error trouble() const;

 private:
  void find();
  void on_failed(const Error& error);
  void search();
  void on_unknown_host(const Error& error);
  void try_again(const Error& error);

  const HostContext& context_;
  Handlers handlers_;
  Clock::time_point began_ = Clock::now();
  std::optional<Error> last_error_;
  std::optional<Contact> referred_;  // which is tried once
  std::unique_ptr<NameDialer> dialer_;
  std::unique_ptr<NameDialer> searcher_;
  Timer pause_;
  Timer search_pause_;
};

}  // namespace weightcast
