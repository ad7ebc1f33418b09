// The wire form of the public types.
#pragma once

#include <tuple>

#include "weightcast/bench.h"
#include "weightcast/cache.h"
#include "weightcast/options.h"
#include "weightcast/report.h"
#include "wire/protobuf.h"

namespace weightcast {

template <>
inline constexpr ErrorCode kLastEnumerator<ErrorCode> = ErrorCode::transport;
template <>
inline constexpr NodeState kLastEnumerator<NodeState> = NodeState::stopped;
template <>
inline constexpr Change::Kind kLastEnumerator<Change::Kind> = Change::Kind::kept;
template <>
inline constexpr Slowness kLastEnumerator<Slowness> = Slowness::disk;
template <>
inline constexpr Operation kLastEnumerator<Operation> = Operation::pull;
template <>
inline constexpr OnConflict kLastEnumerator<OnConflict> = OnConflict::first;
template <>
inline constexpr Transport kLastEnumerator<Transport> = Transport::nccl;
template <>
inline constexpr Compression kLastEnumerator<Compression> = Compression::never;
template <>
inline constexpr DirectIo kLastEnumerator<DirectIo> = DirectIo::never;
template <>
inline constexpr BenchMode kLastEnumerator<BenchMode> = BenchMode::memory;
template <>
inline constexpr CacheAction kLastEnumerator<CacheAction> = CacheAction::remove;

// Without their callbacks, and what concerns rank 0 alone.
template <>
struct Fields<TransferOptions> {
  static auto of(auto& o) {
    return std::tie(o.hf_cache, o.bench_mode, o.root, o.include, o.exclude, o.dry_run,
                    o.delete_extra, o.on_conflict, o.reuse, o.link, o.transport, o.rdma_devices,
                    o.gpu, o.chunk_size, o.buffers, o.streams, o.limit_rate, o.sync, o.timeout,
                    o.require_all, o.call_id, o.request_payer, o.compress, o.direct_io, o.keep,
                    o.via);
  }
};

template <>
struct Fields<BenchOptions> {
  static auto of(auto& b) {
    return std::tie(b.folder, b.bottleneck, b.operations, b.min_bytes, b.max_bytes, b.step_factor,
                    b.iterations, b.warmup_iterations, b.check, b.pause, b.transfer, b.weights);
  }
};

}  // namespace weightcast
