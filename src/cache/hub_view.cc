#include "cache/hub_view.h"

#include "base/strings.h"
#include "base/system.h"
#include "origin/sources.h"
#include "origin/web/hub_cache.h"

namespace weightcast {
namespace {

std::string folder_in_view(const std::string& source) {
  return hub_address_of(source).folder_in("hub");
}

std::string snapshot_in_view(const Listing& listing) {
  return folder_in_view(listing.source) + "/snapshots/" + listing.version;
}

}  // namespace

std::string source_of_repository(const HubAddress& address) {
  // A model's is written in full where its owner has the name of a type.
  const std::string short_form = "hf://" + address.repository;
  return address.type == "models" && hub_address_of(short_form).repository == address.repository
             ? short_form
             : fmt::format("hf://{}/{}", address.type, address.repository);
}

void HubView::make_folders(const std::string& path) const {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    root_.make_directory(path.substr(0, end), 0755);
  }
}

void HubView::add_snapshot(const Listing& listing, bool is_public) const {
  const std::string repository = folder_in_view(listing.source);
  root_.make_directory(repository, is_public ? 0755 : 0700);
  make_folders(repository + "/blobs");
  make_folders(snapshot_in_view(listing));
}

void HubView::set_public(const std::string& source, bool is_public) const {
  const std::string repository = folder_in_view(source);
  if (root_.status(repository, Links::stop))
    root_.set_folder_mode(repository, is_public ? 0755 & ~process_umask() : 0700);
}

void HubView::remove_snapshot(const Listing& listing) const {
  const std::string repository = folder_in_view(listing.source);
  IoWatchdog unwatched;
  remove_files(repository + "/refs",
               [&](const std::string& ref) { return folder_->read(ref) == listing.version; });
  root_.remove_tree(snapshot_in_view(listing), unwatched);
  if (names_in_folder(root_.path(repository + "/snapshots")).empty())
    root_.remove_tree(repository, unwatched);
}

bool HubView::has_file(const Listing& listing, std::size_t file) const {
  return root_.status(join_path(snapshot_in_view(listing), listing.files[file].path), Links::follow)
      .has_value();
}

void HubView::add_file(const Listing& listing, std::size_t file) const {
  const ListedFile& listed = listing.files[file];
  check_entry({.path = listed.path});
  const std::string blob = "blobs/" + listed.hash.hex;
  const std::string link = join_path(snapshot_in_view(listing), listed.path);
  const std::string path = join_path(folder_in_view(listing.source), blob);
  if (listed.pin.size > 0) {
    root_.make_hard_link(ObjectStore::path_of(listing.objects[file]), path);
  } else if (!root_.status(path, Links::stop)) {
    folder_->write(path, "", 0666 & ~process_umask());
  }
  make_folders(std::string(parent_of(link)));
  std::string up = "../";
  for (std::size_t depth = split(listed.path, '/').size(); depth > 0; --depth) up += "../";
  if (!root_.status(link, Links::stop)) root_.make_link(link, up + blob);
}

void HubView::sweep(const ObjectStore& objects) const {
  for (const std::string& name : root_.names("hub")) {
    bool has_removed = false;
    const std::string blobs = fmt::format("hub/{}/blobs", name);
    for (const std::string& hash : names_in_folder(root_.path(blobs))) {
      if (objects.holds_content(identify_object("", {.version = hash, .by_content = true})))
        continue;
      // One that can be written is empty, or was put there by a client.
      const Status status = root_.status(join_path(blobs, hash), Links::stop).value_or(Status{});
      if (status.is_file() && (status.mode & 0222U) == 0)
        has_removed = root_.remove(join_path(blobs, hash), false);
    }
    if (!has_removed) continue;
    const std::string snapshots = fmt::format("hub/{}/snapshots", name);
    for (const std::string& commit : names_in_folder(root_.path(snapshots))) {
      remove_files(join_path(snapshots, commit),
                   [&](const std::string& link) { return !root_.status(link, Links::follow); });
    }
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as a path, which check_entry() has bounded
void HubView::remove_files(const std::string& top,
                           const std::function<bool(const std::string&)>& unwanted) const {
  for (const std::string& name : names_in_folder(root_.path(top))) {
    const std::string path = join_path(top, name);
    const bool is_folder = root_.status(path, Links::stop).value_or(Status{}).is_directory();
    if (is_folder) remove_files(path, unwanted);
    if (is_folder || unwanted(path)) root_.remove(path, is_folder);
  }
}

void HubView::set_ref(const Listing& listing, const std::string& name) const {
  check_entry({.path = name});
  const std::string path = folder_in_view(listing.source) + "/refs/" + name;
  make_folders(std::string(parent_of(path)));
  folder_->write(path, listing.version, 0666 & ~process_umask());
}

std::optional<std::string> HubView::ref(const HubAddress& address) const {
  const std::string path = address.folder_in("hub") + "/refs/" + address.revision;
  if (!root_.status(path, Links::stop).value_or(Status{}).is_file()) return std::nullopt;
  auto commit = folder_->read(path);
  return commit && is_commit(*commit) ? commit : std::nullopt;
}

}  // namespace weightcast
