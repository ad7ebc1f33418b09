#include "rank.h"

#include <thread>

namespace weightcast::gpu {
namespace {

void require(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void require(ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress)
    throw NcclError(ncclGetErrorString(result));
}

}  // namespace

Rank::Rank(int rank, std::size_t slots, std::size_t slot_bytes, Seconds patience)
    : rank_(rank), slot_bytes_(slot_bytes), patience_(patience), slots_(slots) {
  require(cudaSetDevice(0));
  for (Slot& slot : slots_) {
    require(cudaMallocHost(&slot.host, slot_bytes));
    require(cudaMalloc(&slot.device, slot_bytes));
    require(cudaStreamCreateWithFlags(&slot.stream, cudaStreamNonBlocking));
  }
}

ncclResult_t Rank::state() const {
  ncclResult_t result = ncclSuccess;
  if (communicator_ != nullptr) require(ncclCommGetAsyncError(communicator_, &result));
  require(result);
  return result;
}

void Rank::await(const std::function<bool()>& done) const {
  const auto deadline = std::chrono::steady_clock::now() + patience_;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw TimedOut();
    std::this_thread::yield();
  }
}

void Rank::finish_call(ncclResult_t result) const {
  require(result);
  await([&] { return state() == ncclSuccess; });
}

void Rank::drain(const Slot& slot) const {
  await([&] {
    const cudaError_t result = cudaStreamQuery(slot.stream);
    if (result != cudaErrorNotReady) require(result);
    // After an error the kernel may end without its bytes, so this is asked even then.
    return state() == ncclSuccess && result == cudaSuccess;
  });
}

void Rank::join(const ncclUniqueId& id, int size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  finish_call(ncclCommInitRankConfig(&communicator_, size, id, rank_, &config));
}

void Rank::broadcast(const std::vector<std::size_t>& lengths,
                     const std::function<int(std::size_t)>& root_of, const Visit& fill,
                     const Visit& take) {
  for (std::size_t batch = 0; batch < lengths.size() + slots_.size(); ++batch) {
    const Slot& slot = slots_[batch % slots_.size()];
    char* const host = static_cast<char*>(slot.host);
    if (batch >= slots_.size()) {
      const std::size_t earlier = batch - slots_.size();
      drain(slot);
      if (root_of(earlier) != rank_) take(earlier, {host, lengths[earlier]});
    }
    if (batch >= lengths.size()) continue;
    const std::size_t length = lengths[batch];
    const int root = root_of(batch);
    if (root == rank_) {
      fill(batch, {host, length});
      require(cudaMemcpyAsync(slot.device, host, length, cudaMemcpyHostToDevice, slot.stream));
    }
    finish_call(ncclBroadcast(slot.device, slot.device, length, ncclChar, root, communicator_,
                              slot.stream));
    if (root != rank_)
      require(cudaMemcpyAsync(host, slot.device, length, cudaMemcpyDeviceToHost, slot.stream));
  }
}

void Rank::bare_loop(std::size_t batches) {
  const Slot& slot = slots_.front();
  for (std::size_t batch = 0; batch < batches; ++batch) {
    finish_call(ncclBroadcast(slot.device, slot.device, slot_bytes_, ncclChar, 0, communicator_,
                              slot.stream));
  }
  drain(slot);
}

void Rank::abort() {
  require(ncclCommAbort(communicator_));
  communicator_ = nullptr;
  for (const Slot& slot : slots_) drain(slot);
}

}  // namespace weightcast::gpu
