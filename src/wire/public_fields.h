// The wire form of the public types.
#pragma once

#include <tuple>

#include "base/codec.h"
#include "weightcast/options.h"
#include "weightcast/report.h"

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
struct Fields<Error> {
  static auto of(auto& e) { return std::tie(e.code, e.host, e.path, e.cause, e.remedy); }
};

template <>
struct Fields<Progress> {
  static auto of(auto& p) {
    return std::tie(p.files, p.bytes, p.bytes_done, p.slowest_rank, p.slowest_host, p.members,
                    p.members_complete, p.elapsed);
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
struct Fields<NodeReport> {
  static auto of(auto& n) {
    return std::tie(n.rank, n.host, n.state, n.carried, n.fallback, n.seconds, n.bytes_received,
                    n.bytes_fetched, n.bytes_sent, n.bytes_reused, n.files_written, n.files_removed,
                    n.slow, n.shares_with, n.changes, n.error);
  }
};

template <>
struct Fields<Report> {
  static auto of(auto& r) {
    return std::tie(r.files, r.bytes, r.seconds, r.dry_run, r.revision, r.nodes, r.error);
  }
};

template <>
struct Fields<PortRange> {
  static auto of(auto& r) { return std::tie(r.first, r.last); }
};

template <>
struct Fields<Transfer> {
  static auto of(auto& t) {
    auto& o = t.options;
    return std::tie(t.operation, t.source, t.replicas, t.destination, o.hf_cache, o.root, o.include,
                    o.exclude, o.dry_run, o.delete_extra, o.on_conflict, o.reuse, o.link,
                    o.transport, o.rdma_devices, o.gpu, o.chunk_size, o.buffers, o.limit_rate,
                    o.sync, o.timeout);
  }
};

}  // namespace weightcast
