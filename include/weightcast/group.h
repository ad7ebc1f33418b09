// A group of processes that move files between their disks.
//
//   auto group = weightcast::Group::form({});  // from the launcher's environment
//   auto report = group.broadcast("/data/model");
//   if (!report.ok()) { ... }
#pragma once

#include <memory>
#include <string>

#include "weightcast/error.h"
#include "weightcast/options.h"
#include "weightcast/report.h"
#include "weightcast/tensors.h"

namespace weightcast {

struct TensorBroadcast {
  Report report;
  std::optional<Update> update;  // if this member is complete
};

// A background thread keeps the group's connections alive between transfers. One thread at a time
// may call a Group, and a forked child must not use it. Destroying it leaves the group, and ends
// the members that it started.
class Group {
 public:
  // Blocks until every member has joined. Throws Failure, with nothing left running.
  static Group form(const GroupOptions& options, const Cancellation& cancellation = {});

  Group(Group&& other) noexcept;
  Group& operator=(Group&& other) noexcept;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  // False once this member is out of the group, and on rank 0 once any member has been lost.
  [[nodiscard]] bool is_intact() const;

  // Every member runs the same transfers in the same order. A call blocks until all members are
  // done or have failed. It throws Failure only for wrong options; any other failure is in the
  // report, leaves each file whole, and leaves the group usable by the members that are still in
  // it. An interrupted transfer keeps what arrived, and the next one to that destination uses it.
  Report run(const Transfer& transfer);

  // The root's files go to every member.
  Report broadcast(std::string source, std::string destination = {}, TransferOptions options = {});
  // The union of all members' files goes to every member.
  Report all_gather(std::string source, std::string destination = {}, TransferOptions options = {});
  // The union of all members' files goes to the root.
  Report gather(std::string source, std::string destination = {}, TransferOptions options = {});
  // Every member gets the files of `sources`, which lie outside the group and are replicas of one
  // thing. The members each fetch a share, and exchange the rest.
  Report pull(std::vector<std::string> sources, std::string destination,
              TransferOptions options = {});
  // The root's tensors go into every member's memory. `source` is called only there, and what it
  // throws reaches the caller. Of the options, those that concern files do not apply.
  TensorBroadcast broadcast_tensors(const TensorSource& source,
                                    const TransferOptions& options = {});

 private:
  class Impl;
  explicit Group(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

// Forms a group, runs one transfer and leaves. The transfer's timeout and cancellation cover the
// forming too. Throws Failure only for wrong options: a group that does not form is in the report.
// A pull for which nothing describes a group works alone.
Report run_transfer(const GroupOptions& options, const Transfer& transfer);

// The body of a process that `hosts` or `local` started. Takes its instructions from `input` and
// returns when that closes. It sets environment variables, so no other thread may be running.
// Throws Failure if it cannot join.
void run_started_member(int input, const Cancellation& cancellation = {});

}  // namespace weightcast
