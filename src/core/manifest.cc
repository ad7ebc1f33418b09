#include "core/manifest.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "core/limits.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

[[noreturn]] void refuse(const Entry& entry, std::string_view why) {
  fail_at(ErrorCode::protocol, entry.path, fmt::format("the list of files is unsafe: {}", why),
          "check that every member runs an unmodified weightcast");
}

[[noreturn]] void refuse_past_limit(const Entry& entry, const std::string& limit) {
  fail_at(ErrorCode::limit, entry.path, "this is past the limit of " + limit,
          "leave it out with --exclude, or send the tree in parts");
}

}  // namespace

bool path_less(std::string_view a, std::string_view b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  if (in_b == b.end()) return false;
  if (in_a == a.end() || *in_a == '/') return true;
  return *in_b != '/' && static_cast<unsigned char>(*in_a) < static_cast<unsigned char>(*in_b);
}

bool link_stays_inside(std::string_view target, std::size_t depth) {
  if (target.empty() || target.front() == '/') return false;
  for (const std::string_view part : split(target, '/')) {
    if (part == "..") {
      if (depth == 0) return false;
      --depth;
    } else if (!part.empty() && part != ".") {
      depth = 0;
    }
  }
  return true;
}

void check_entry(const Entry& entry) {
  if (entry.path.size() > limits::kPathBytes || entry.target.size() > limits::kPathBytes) {
    refuse_past_limit(entry, fmt::format("{} bytes in a path", limits::kPathBytes));
  }
  if (entry.path.starts_with('/')) refuse(entry, "the path is absolute");
  if (entry.path.find('\0') != std::string::npos || entry.target.find('\0') != std::string::npos) {
    refuse(entry, "the path holds a NUL byte");
  }
  const auto names = split(entry.path, '/');
  if (names.size() > limits::kDepth) {
    refuse_past_limit(entry, fmt::format("{} levels of folders", limits::kDepth));
  }
  for (const std::string_view name : names) {
    if (name == "..") refuse(entry, "the path has '..' in it");
    if (name.empty() || name == ".") refuse(entry, "the path has an empty part");
    if (is_reserved_name(name)) refuse(entry, "the name is that of a staging area");
    if (name.size() > limits::kNameBytes) {
      refuse_past_limit(entry, fmt::format("{} bytes in a name", limits::kNameBytes));
    }
  }
  if (entry.kind == EntryKind::link && !link_stays_inside(entry.target, names.size() - 1)) {
    refuse(entry, "the link leads out of the tree");
  }
  if (entry.kind != EntryKind::file && entry.size != 0) refuse(entry, "only a file has a size");
  if (entry.hole_bytes > entry.size) refuse(entry, "the holes are larger than the file");
  // A received file belongs to the receiving user, so set-user-ID would hand over that account.
  const std::uint32_t allowed_mode = entry.kind == EntryKind::directory ? 03777 : 0777;
  if ((entry.attributes.mode & ~allowed_mode) != 0) refuse(entry, "the mode is not allowed");
  if (entry.owner >= limits::kMembers) refuse(entry, "the owner is no member");
}

void Manifest::append(Entry entry) {
  check_entry(entry);
  check_position(entry);
  check_totals(entry);
  if (entry.kind != EntryKind::directory) ++files_;
  bytes_ += entry.size;
  path_bytes_ += entry.path.size() + entry.target.size();
  entries_.push_back(std::move(entry));
}

// In tree order, an entry's parent is the previous entry or one of that entry's ancestors.
void Manifest::check_position(const Entry& entry) const {
  const std::string_view parent = parent_of(entry.path);
  std::string_view open_path;
  if (!entries_.empty()) {
    const Entry& previous = entries_.back();
    if (!path_less(previous.path, entry.path)) refuse(entry, "it is repeated or out of order");
    open_path = previous.path;
    if (previous.kind != EntryKind::directory) open_path = parent_of(open_path);
  }
  if (!path_below(/*directory=*/parent, /*path=*/open_path))
    refuse(entry, "its parent is not a folder of the tree");
}

void Manifest::check_totals(const Entry& entry) const {
  if (entries_.size() >= limits::kEntries) {
    refuse_past_limit(entry, fmt::format("{} files and folders", limits::kEntries));
  }
  if (entry.size > limits::kTotalBytes - bytes_) {
    refuse_past_limit(entry, format_size(limits::kTotalBytes) + " in one transfer");
  }
  if (path_bytes_ + entry.path.size() + entry.target.size() > limits::kAllPathBytes) {
    refuse_past_limit(entry, format_size(limits::kAllPathBytes) + " of paths in one transfer");
  }
}

std::optional<EntryId> Manifest::find(std::string_view path) const {
  const auto found = std::ranges::lower_bound(entries_, path, path_less, &Entry::path);
  if (found == entries_.end() || found->path != path) return std::nullopt;
  return static_cast<EntryId>(found - entries_.begin());
}

EntryId Manifest::subtree_end(EntryId id) const {
  const auto end = std::partition_point(entries_.begin() + id, entries_.end(), [&](const Entry& e) {
    return path_below(entries_[id].path, e.path).has_value();
  });
  return static_cast<EntryId>(end - entries_.begin());
}

}  // namespace weightcast
