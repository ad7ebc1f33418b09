#include "spec/assignment.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "base/fail.h"
#include "base/strings.h"
#include "base/threads.h"
#include "origin/flat_listing.h"
#include "origin/replicas.h"
#include "spec/holdings.h"

namespace weightcast {
namespace {

struct Claim {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::size_t segment = 0;
};

// In order, with the earlier segment winning where two overlap.
std::vector<Claim> without_overlaps(const std::vector<Claim>& claims) {
  std::map<std::uint64_t, Claim> kept;  // by end
  for (Claim claim : claims) {
    while (claim.start < claim.end) {
      const auto next = kept.upper_bound(claim.start);
      const std::uint64_t free_until =
          next == kept.end() ? claim.end : std::min(claim.end, next->second.start);
      if (free_until > claim.start) kept[free_until] = {claim.start, free_until, claim.segment};
      claim.start = next == kept.end() ? claim.end : next->first;
    }
  }
  std::vector<Claim> ordered;
  ordered.reserve(kept.size());
  for (const auto& [end, claim] : kept) ordered.push_back(claim);
  return ordered;
}

class Assigner {
 public:
  Assigner(const Spec& spec, const AgentAccess& agents, const WaitLimits& wait,
           const std::function<void(std::string)>& warn)
      : spec_(spec),
        agents_(agents),
        wait_(wait),
        warn_(warn),
        files_(spec.files),
        sources_(spec.segments.size()) {}

  Assignment run() && {
    if (files_.empty()) name_the_one_file();
    for (const Spec::File& file : files_) sizes_[file.path] = file.size;
    for (std::size_t segment = 0; segment < sources_.size(); ++segment) collect_claims(segment);
    ask_sources();
    result_.parking = fmt::format("{}{:016x}", kParkingPrefix, hash_of_claims());
    for (const Spec::File& file : files_) {
      if (is_available(file)) place(file);
    }
    config();
    return std::move(result_);
  }

 private:
  void name_the_one_file() {
    const SourceFiles first = find_files(spec_, spec_.segments.front(), {}, agents_, wait_);
    for (const auto& [path, pin] : first.pins) files_.push_back({path, pin.size});
  }

  void collect_claims(std::size_t segment) {
    const auto& ranges = spec_.segments[segment].ranges;
    if (!ranges) {
      for (const Spec::File& file : files_) claims_[file.path].push_back({0, file.size, segment});
      return;
    }
    for (const Spec::Range& range : *ranges) {
      const std::string& path =
          range.path.empty() && files_.size() == 1 ? files_.front().path : range.path;
      if (!sizes_.contains(path))
        fail_spec(range.key + ".relativePath",
                  fmt::format("is '{}', which logicalManifest.files lacks", path));
      if (range.end > sizes_[path])
        fail_spec(range.key + ".end", fmt::format("is past the file's {} bytes", sizes_[path]));
      claims_[path].push_back({range.start, range.end, segment});
    }
  }

  // Another run of this spec finds what this one has parked, and one with other ranges does not.
  [[nodiscard]] std::uint64_t hash_of_claims() const {
    Digest all;
    for (const auto& [path, claims] : claims_) {
      for (const Claim& claim : claims)
        all = chain(all, digest_of(fmt::format("{} {} {}", claim.start, claim.end, path)));
    }
    return all.low;
  }

  void ask_sources() {
    std::vector<std::vector<std::string>> wanted(sources_.size());
    for (const auto& [path, claims] : claims_) {
      for (const Claim& claim : claims) {
        std::vector<std::string>& paths = wanted[claim.segment];
        if (paths.empty() || paths.back() != path) paths.push_back(path);
      }
    }
    std::vector<std::future<SourceFiles>> answers(sources_.size());
    for (std::size_t segment = 0; segment < sources_.size(); ++segment) {
      if (!wanted[segment].empty())
        answers[segment] = start_awaited([&, segment] { return ask(segment, wanted[segment]); });
    }
    std::vector<Error> failures;
    for (std::size_t segment = 0; segment < sources_.size(); ++segment) {
      try {
        if (answers[segment].valid()) sources_[segment] = answers[segment].get();
      } catch (const Failure& failure) {
        failures.push_back(failure.error());
        if (spec_.mode != Spec::Mode::striped || failures.size() == sources_.size())
          throw Failure(failures.front());
      }
    }
    for (const Error& error : failures) warn_(dropped_line(error.path, error));
  }

  [[nodiscard]] SourceFiles ask(std::size_t segment, const std::vector<std::string>& paths) const {
    SourceFiles source =
        find_files(spec_, spec_.segments[segment],
                   spec_.files.empty() ? std::vector<std::string>() : paths, agents_, wait_);
    if (spec_.files.empty() && !source.pins.empty())
      source.pins = {{paths.front(), source.pins.begin()->second}};
    for (const Spec::File& file : files_) {
      const auto pin = source.pins.find(file.path);
      const std::string where = join_path(source.origin->name(), file.path);
      if (pin != source.pins.end() && pin->second.size != file.size) {
        fail_at(ErrorCode::source, where,
                fmt::format("it has {} bytes, and sizeBytes says {}", pin->second.size, file.size),
                "correct the spec, or the source");
      }
      // All peers of a ring must end with the same files.
      if (pin == source.pins.end() && (file.required || spec_.ring) &&
          std::ranges::binary_search(paths, file.path)) {
        fail_at(ErrorCode::source, where, "there is no such file",
                "correct the spec, or the source");
      }
    }
    return source;
  }

  bool is_available(const Spec::File& file) {
    if (std::ranges::all_of(claims_[file.path], [&](const Claim& claim) {
          return !sources_[claim.segment].origin ||
                 sources_[claim.segment].pins.contains(file.path);
        }))
      return true;
    warn_(fmt::format("{} is left out: it is not required, and a source lacks it", file.path));
    return false;
  }

  void place(const Spec::File& file) {
    std::vector<Claim>& claims = claims_[file.path];
    std::erase_if(claims, [&](const Claim& claim) { return !sources_[claim.segment].origin; });
    claims = without_overlaps(claims);
    Assignment::Target target{.file = file};
    std::uint64_t covered = 0;
    for (const Claim& claim : claims) covered += claim.end - claim.start;
    target.whole = spec_.ring || covered == file.size;
    result_.has_gaps = result_.has_gaps || !target.whole;
    if (!target.whole && covered == 0) return;
    if (target.whole) pulled_[file.path] = {file.path, {0, file.size}};
    for (const Claim& claim : claims) {
      target.portions.push_back({claim.start, claim.end, spec_.segments[claim.segment].id});
      if (target.whole) continue;
      target.portions.back().parked_at = join_path(result_.parking, std::to_string(pulled_.size()));
      pulled_[target.portions.back().parked_at] = {file.path, claim};
    }
    result_.targets.push_back(std::move(target));
  }

  void config() {
    std::vector<ListedFile> listed;
    Digest all_files;
    for (const auto& [path, pulled] : pulled_) {
      listed.push_back({.path = path, .pin = {.size = pulled.span.end - pulled.span.start}});
      all_files = chain(all_files, digest_of(fmt::format("{} {}", listed.back().pin.size, path)));
    }
    const auto catalog =
        std::make_shared<Catalog>(catalog_of(std::move(listed), {}, spec_.temp_path));
    result_.config = std::make_shared<PullConfig>(
        PullConfig{.terms = {fmt::format("files {:08x}", all_files.low >> 32)},
                   .catalog = catalog,
                   .streams = spec_.streams,
                   .most_tries = spec_.retries + 1,
                   .silence = spec_.timeout});
    PullConfig& config = *result_.config;
    std::vector<Replica> replicas;
    std::vector<std::vector<ByteRange>> ranges;
    for (std::size_t segment = 0; segment < sources_.size(); ++segment) {
      if (!sources_[segment].origin) continue;
      replicas.push_back({static_cast<std::uint32_t>(replicas.size()),
                          std::vector<Pin>(catalog->manifest.size())});
      ranges.push_back(fill(replicas.back(), segment, catalog->manifest));
      config.origins.push_back(sources_[segment].origin);
      config.weights.push_back(spec_.segments[segment].weight);
      result_.source_ids.push_back(spec_.segments[segment].id);
    }
    if (!replicas.empty()) catalog->replicas = std::move(replicas);
    if (spec_.mode != Spec::Mode::striped) {
      config.ranges = std::move(ranges);
    } else {
      drop_differing_replicas(*catalog, config.origins, wait_,
                              [&](const Origin& origin, const Error& error) {
                                warn_(dropped_line(origin.name(), error));
                              });
    }
  }

  // Returns the ranges that this segment gives.
  std::vector<ByteRange> fill(Replica& replica, std::size_t segment, const Manifest& manifest) {
    std::vector<ByteRange> ranges;
    for (EntryId entry = 0; entry < manifest.size(); ++entry) {
      const auto pulled = pulled_.find(manifest[entry].path);
      if (pulled == pulled_.end() || !sources_[segment].pins.contains(pulled->second.file))
        continue;
      const auto& [file, span] = pulled->second;
      replica.pins[entry] = sources_[segment].pins.at(file);
      replica.pins[entry].base = span.start;
      for (const Claim& claim : file == pulled->first ? claims_[file] : std::vector{span}) {
        if (claim.segment == segment)
          ranges.push_back({entry, claim.start - span.start, claim.end - span.start});
      }
    }
    return ranges;
  }

  // What one entry of the pull is of the spec's files.
  struct Pulled {
    std::string file;
    Claim span;
  };

  const Spec& spec_;
  const AgentAccess& agents_;
  const WaitLimits& wait_;
  const std::function<void(std::string)>& warn_;
  std::vector<Spec::File> files_;
  std::map<std::string, std::uint64_t> sizes_;
  std::map<std::string, std::vector<Claim>> claims_;
  std::vector<SourceFiles> sources_;  // by segment. One that is not used has no origin
  std::map<std::string, Pulled> pulled_;
  Assignment result_;
};

}  // namespace

Assignment assign(const Spec& spec, const AgentAccess& agents, const WaitLimits& wait,
                  const std::function<void(std::string)>& warn) {
  return Assigner(spec, agents, wait, warn).run();
}

}  // namespace weightcast
