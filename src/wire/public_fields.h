// The wire form of the public types.
#pragma once

#include <tuple>

#include "weightcast/bench.h"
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
inline constexpr BenchMode kLastEnumerator<BenchMode> = BenchMode::memory;

template <>
struct Fields<Error> {
  static auto of(auto& e) { return std::tie(e.code, e.host, e.path, e.cause, e.remedy); }
};

template <>
struct Fields<Progress> {
  static auto of(auto& p) {
    return std::tie(p.files, p.bytes, p.bytes_done, p.slowest_rank, p.slowest_host, p.members,
                    p.members_complete, p.seconds);
  }
};

template <>
struct Fields<Change> {
  static auto of(auto& c) { return std::tie(c.kind, c.path); }
};

template <>
struct Fields<Carried> {
  static auto of(auto& c) { return std::tie(c.tcp, c.rdma, c.nccl); }
};

template <>
struct Fields<Waited> {
  static auto of(auto& w) { return std::tie(w.disk, w.parent, w.cpu); }
};

template <>
struct Fields<NodeReport> {
  static auto of(auto& n) {
    return std::tie(n.rank, n.host, n.state, n.carried, n.fallback, n.seconds, n.bytes_received,
                    n.bytes_fetched, n.bytes_sent, n.bytes_reused, n.files_written, n.files_removed,
                    n.chunks_damaged, n.waited, n.cpu_bound, n.slow, n.shares_with, n.changes,
                    n.error);
  }
};

template <>
struct Fields<Report> {
  static auto of(auto& r) {
    return std::tie(r.files, r.bytes, r.seconds, r.dry_run, r.bench_mode, r.revision, r.nodes,
                    r.error, r.destination);
  }
};

template <>
struct Fields<PortRange> {
  static auto of(auto& r) { return std::tie(r.first, r.last); }
};

template <>
struct Fields<TransferOptions> {
  static auto of(auto& o) {
    return std::tie(o.hf_cache, o.bench_mode, o.root, o.include, o.exclude, o.dry_run,
                    o.delete_extra, o.on_conflict, o.reuse, o.link, o.transport, o.rdma_devices,
                    o.gpu, o.chunk_size, o.buffers, o.streams, o.limit_rate, o.sync, o.timeout,
                    o.require_all, o.call_id, o.request_payer);
  }
};

template <>
struct Fields<Transfer> {
  static auto of(auto& t) {
    return std::tie(t.operation, t.source, t.replicas, t.destination, t.options);
  }
};

template <>
struct Fields<BenchOptions> {
  static auto of(auto& b) {
    return std::tie(b.folder, b.bottleneck, b.operations, b.min_bytes, b.max_bytes, b.step_factor,
                    b.iterations, b.warmup_iterations, b.check, b.pause, b.transfer);
  }
};

}  // namespace weightcast
