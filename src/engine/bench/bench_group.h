#pragma once

#include "engine/bench/scratch_folder.h"
#include "weightcast/bench.h"
#include "wire/protobuf.h"

namespace weightcast {

// The members of a benchmark. All make the same calls, each of which throws Failure on all of them
// if it fails on one.
class BenchGroup {
 public:
  struct Participant {
    BenchMember member;
    bool stores = true;
    std::uint64_t disk = 0;
    std::uint64_t free_bytes = 0;
    std::string folder;
    std::string terms;  // the options that have to be the same
  };

  // All three must outlive this.
  BenchGroup(BlockingClient& member, const BenchOptions& given,
             const BlockingClient::Limits& limits);

  [[nodiscard]] Rank rank() const { return member_.membership().rank; }
  [[nodiscard]] Rank root() const { return static_cast<Rank>(options.transfer.root); }
  [[nodiscard]] const std::vector<Participant>& participants() const { return participants_; }

  // Waits for all, and returns what each has given, by rank.
  template <class T>
  std::vector<T> share(const T& own) {
    std::vector<T> all;
    for (const std::string& word : member_.barrier(encode(std::optional(own)), limits_))
      all.push_back(decode<std::optional<T>>(word).value_or(T{}));
    return all;
  }

  // `bytes_of` says what a rank is going to write.
  void require_room(const std::function<std::uint64_t(Rank)>& bytes_of) const;
  // From the scratch folder's "source" to its "copy", or for a broadcast's root to nowhere.
  Report transfer(Operation operation, BenchMode mode);
  // Gives every member the start of rank 0's file of weights, to fill its files from.
  void spread_weights();
  // The most that it takes for that.
  [[nodiscard]] std::uint64_t weights_bytes() const {
    return options.weights.empty() ? 0 : options.max_bytes;
  }
  void pause() const;
  // Tells the user's callback.
  void update();

  const BenchOptions& options;
  ScratchFolder scratch;
  BenchResult result;

 private:
  Report run(const Transfer& transfer);

  BlockingClient& member_;
  const BlockingClient::Limits& limits_;
  std::vector<Participant> participants_;
};

void sweep(BenchGroup& group);
void find_bottleneck(BenchGroup& group);

// On a group that has formed. If it throws, the member has left the group.
BenchResult bench_as(BlockingClient& member, const BenchOptions& options,
                     const BlockingClient::Limits& limits);

}  // namespace weightcast
