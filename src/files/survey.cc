#include "files/survey.h"

#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "base/strings.h"
#include "files/prune.h"
#include "files/space.h"

namespace weightcast {
namespace {

// Visits the entries whose names exist under `root`. It enters only what it found to be a folder,
// so with Links::stop no path that it reports passes through a link.
void match_tree(const Directory& root, const Manifest& manifest, Links links, IoWatchdog& watchdog,
                const std::function<void(EntryId, const Status&)>& visit) {
  for (EntryId id = 0; id < manifest.size();) {
    watchdog.step();
    const auto status = root.status(manifest[id].path, links);
    if (status) visit(id, *status);
    const bool skip =
        manifest[id].kind == EntryKind::directory && !(status && status->is_directory());
    id = skip ? manifest.subtree_end(id) : id + 1;
  }
}

class Surveyor {
 public:
  Surveyor(const Destination& destination, const Manifest& manifest, const Policy& policy,
           IoWatchdog& watchdog)
      : destination_(destination), manifest_(manifest), policy_(policy), watchdog_(watchdog) {
    survey_.findings.resize(manifest.size());
  }

  Survey run() && {
    destination_.refuse_inside(policy_.sources);
    destination_.refuse_inside(policy_.reached);
    if (const auto& place = destination_.place(); place && policy_.reached.contains(*place)) {
      fail_at(ErrorCode::usage, destination_.path(),
              "a link in the source points at the destination", "choose another destination");
    }
    if (policy_.bench_mode != BenchMode::none) {
      clear_for_rehearsal();
      if (!skips_writing(policy_.bench_mode)) check_space();
      return std::move(survey_);
    }
    if (const Directory* destination = destination_.directory()) {
      match_tree(*destination, manifest_, Links::stop, watchdog_,
                 [&](EntryId id, const Status& status) {
                   examine(*destination, id,
                           status.is_link()
                               ? status_at(*destination, manifest_[id], policy_).value_or(status)
                               : status);
                 });
    }
    for (const auto& [anchor, area] : destination_.leftovers()) {
      offer([&] { return take_up(*anchor, area); }, Links::stop);
    }
    survey_.has_other_donors = !survey_.donors.empty() || policy_.reuse.size() > 1;
    for (const std::string& folder : policy_.reuse) {
      offer([&] { return Directory::open(folder, ErrorCode::destination); }, Links::follow);
    }
    if (!policy_.dry_run) check_space();
    return std::move(survey_);
  }

 private:
  // Removes what killed runs with a bench mode have left, and labels our own area as such a run's.
  void clear_for_rehearsal() const {
    const std::string label = std::string(kStagingPrefix) + "bench";  // which no tree can hold
    destination_.area().tree().make_directory(label, 0700);
    for (const auto& [anchor, area] : destination_.leftovers()) {
      const std::string name = area.name.text();
      if (area.owner == Neighbour::Owner::gone &&
          anchor->status(join_path(name, label), Links::stop))
        anchor->remove_tree(name, watchdog_);
    }
  }

  void examine(const Directory& destination, EntryId id, const Status& status) {
    const Entry& entry = manifest_[id];
    Finding& finding = survey_.findings[id];
    finding.status = status;
    finding.match =
        looks_like(destination, entry, status) ? Finding::Match::candidate : Finding::Match::other;
    const bool wants_folder = entry.kind == EntryKind::directory;
    if (policy_.leaves_alone(id)) {
      if (wants_folder && !status.is_directory()) refuse_strangers_below(id);
      return;
    }
    const auto refuse = [&](std::string cause, std::string remedy) {
      fail_at(ErrorCode::destination, destination.path(entry.path), std::move(cause),
              std::move(remedy));
    };
    if (status.is_directory() && (is_one_of(destination, entry.path, status, policy_.sources) ||
                                  is_one_of(destination, entry.path, status, policy_.reached))) {
      refuse("the files would be written into their own source", "choose another destination");
    }
    if (status.is_directory() &&
        status.device != destination_.place().value_or(FileIdentity{}).device) {
      refuse("another file system is mounted here, so files cannot be renamed into it",
             "send that folder in a transfer of its own");
    }
    if (status.is_link() && finding.match == Finding::Match::other &&
        is_one_of(destination, entry.path, status, policy_.named)) {
      refuse("this link would be replaced, but it points at a source",
             "choose another destination");
    }
    if (wants_folder == status.is_directory()) return;
    if (!policy_.delete_extra) {
      refuse(wants_folder ? "this is a file or a link here, and a folder in the source"
                          : "this is a folder here, and a file or a link in the source",
             "move it away, or pass --delete to replace it");
    }
    if (!may_remove_tree(destination, entry.path, policy_, watchdog_, [](const std::string&) {})) {
      refuse("replacing this would remove something that --delete must keep", "move it away");
    }
  }

  // One of our own folders is really a link out of the tree, and others' files belong in it.
  void refuse_strangers_below(EntryId folder) const {
    for (EntryId id = folder, end = manifest_.subtree_end(folder); id < end; ++id) {
      if (policy_.leaves_alone(id)) continue;
      fail_at(ErrorCode::destination, join_path(destination_.path(), manifest_[id].path),
              "this would be written through a link that leaves the destination",
              "gather into another folder");
    }
  }

  // Moves a dead job's files into our area. Returns what is left of that job's area.
  std::optional<Directory> take_up(const Directory& anchor, const Neighbour& area) {
    std::string name = area.name.text();
    if (area.owner == Neighbour::Owner::silent && !policy_.dry_run) {
      const std::string fenced = area.name.with(AreaState::fenced).text();
      if (anchor.try_rename(name, anchor, fenced) == 0) name = fenced;
    }
    auto tree = anchor.subdirectory(name);
    if (tree && area.owner == Neighbour::Owner::gone && !policy_.dry_run) {
      match_tree(*tree, manifest_, Links::stop, watchdog_,
                 [&](EntryId id, const Status& status) { move_in(*tree, id, status); });
    }
    return tree;
  }

  void move_in(const Directory& tree, EntryId id, const Status& status) {
    const Entry& entry = manifest_[id];
    Finding& finding = survey_.findings[id];
    if (status.is_directory()) tree.unlock(entry.path);
    // We write into what we take, which must not reach a file's other names. And stale bytes in a
    // sparse file would survive where only the blocks that hold data are written.
    if (!status.is_file() || status.hard_linked || !status.ours || entry.sparse() ||
        policy_.in_place.contains(id) || status.size > entry.size ||
        status.size <= finding.staged_bytes) {
      return;
    }
    const Directory& ours = destination_.area().tree();
    ours.make_parents(entry.path);
    tree.set_mode(entry.path, 0600);
    if (tree.try_rename(entry.path, ours, entry.path) == 0) finding.staged_bytes = status.size;
  }

  // A donor that is missing, unreadable or damaged costs bytes on the wire and nothing else.
  void offer(const std::function<std::optional<Directory>()>& open, Links links) {
    try {
      auto donor = open();
      if (!donor) return;
      bool useful = false;
      match_tree(*donor, manifest_, links, watchdog_, [&](EntryId id, const Status& status) {
        if (!status.is_file()) return;
        std::uint64_t& longest = survey_.findings[id].donor_bytes;
        longest = std::max(longest, status.size);
        useful = true;
      });
      if (useful) survey_.donors.push_back(std::move(*donor));
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::cancelled) throw;
    }
  }

  // A candidate may need no room at all, so it is checked when it proves to differ.
  void check_space() const {
    const std::uint64_t block = destination_.free_space().block_bytes;
    std::uint64_t bytes = 0;
    std::uint64_t files = 0;
    for (EntryId id = 0; id < manifest_.size(); ++id) {
      const Finding& finding = survey_.findings[id];
      if (finding.match == Finding::Match::candidate || policy_.in_place.contains(id)) continue;
      if (finding.staged_bytes == 0) ++files;
      bytes += room_for(manifest_[id], finding, block);
    }
    require_space(destination_, {bytes, files}, watchdog_);
  }

  const Destination& destination_;
  const Manifest& manifest_;
  const Policy& policy_;
  IoWatchdog& watchdog_;
  Survey survey_;
};

}  // namespace

std::optional<Status> status_at(const Directory& destination, const Entry& entry,
                                const Policy& policy) {
  if (entry.kind == EntryKind::file && policy.links_to_files == Links::follow &&
      destination.is_readable(entry.path)) {
    const auto target = destination.status(entry.path, Links::follow);
    if (target && target->is_file()) return target;
  }
  return destination.status(entry.path, Links::stop);
}

std::uint64_t room_for(const Entry& entry, const Finding& finding, std::uint64_t block_bytes) {
  return (entry.data_bytes() - finding.staged_bytes + block_bytes - 1) / block_bytes * block_bytes;
}

bool looks_like(const Directory& destination, const Entry& entry, const Status& status) {
  if (entry.kind == EntryKind::directory) return status.is_directory();
  if (entry.kind == EntryKind::file) return status.is_file() && status.size == entry.size;
  return status.is_link() && destination.read_link(entry.path) == entry.target;
}

Survey take_survey(const Destination& destination, const Manifest& manifest, const Policy& policy,
                   IoWatchdog& watchdog) {
  return Surveyor(destination, manifest, policy, watchdog).run();
}

}  // namespace weightcast
