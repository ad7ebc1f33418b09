#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "files/destination.h"
#include "files/link.h"
#include "files/source.h"
#include "member/job_runner.h"
#include "pull/pull_config.h"
#include "wire/messages.h"

namespace weightcast {

// Whether a member lists files in this transfer, and whether it wants a copy.
bool offers_files(const msg::Terms& terms, Rank rank, const Peer& peer);
bool wants_copy(const msg::Terms& terms, Rank rank, bool stores);
bool suits_nccl(Operation operation);

// A member's answers to the SetupPhase: it looks at its source and at its destination, each on a
// worker, and tells rank 0 what it found. Failures go to the JobRunner's handler.
class Preparation {
 public:
  struct Result {
    std::shared_ptr<Source> source;            // null if the member has none
    std::shared_ptr<Destination> destination;  // null if it wants no copy
    bool in_place = false;                     // the two are one directory
    std::optional<Attributes> root;            // for a destination that is new
    std::vector<FileIdentity>
        origins;  // those of a pull's sources that this member's file systems show
    std::vector<FileIdentity> named;  // see places_named_by()
    LinkOrder link;
    bool has_nccl = false;  // and a GPU, which nobody asked for, and no RDMA
  };

  // Must live as long as `jobs`. `transfer` must outlive it.
  Preparation(const Context& context, JobRunner& jobs, TransferId id, const Transfer& transfer,
              std::shared_ptr<const PullConfig> config, std::function<void(const Message&)> send);

  // Sees to it that the transports that the user has named can start.
  void begin(const std::shared_ptr<Transports>& transports);
  // Each throws Failure (protocol) if it comes out of turn.
  void list();
  void mark(const msg::Mark& order);
  void look();
  void compare(const msg::Compare& order);

  [[nodiscard]] const Result& result() const { return result_; }
  // The chunks' digests that compare() took, by place in the listing.
  std::map<EntryId, std::vector<Digest>> take_hashed() { return std::exchange(hashed_, {}); }
  // The best guess at where a stuck disk is.
  [[nodiscard]] std::string path_in_use() const;

 private:
  void find_source();
  void send_fingerprints();

  const Context& context_;
  JobRunner& jobs_;
  TransferId id_;
  const Transfer& transfer_;
  std::shared_ptr<const PullConfig> config_;  // null except in a pull
  msg::Terms terms_;
  std::function<void(const Message&)> send_;
  Result result_;
  bool scan_begun_ = false;
  bool listed_ = false;
  std::map<EntryId, std::vector<Digest>> hashed_;
  std::size_t hashers_left_ = 0;
};

}  // namespace weightcast
