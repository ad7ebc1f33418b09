#include "spec/holdings.h"

#include "base/fail.h"
#include "base/strings.h"
#include "origin/folder_origin.h"
#include "origin/sources.h"
#include "origin/web/export_routes.h"

namespace weightcast {
namespace {

std::map<std::string, Pin> listed_pins(Origin& origin, const std::vector<std::string>& files,
                                       const WaitLimits& wait) {
  // Keeps a request within what an agent accepts, even with the longest paths.
  constexpr std::size_t kPathsPerListing = 200;
  std::map<std::string, Pin> pins;
  for (const auto& page : files.empty() ? std::vector<std::vector<std::string>>(1)
                                        : in_pages(files, kPathsPerListing)) {
    const Catalog catalog = origin.list({.warn = [](const std::string&) {}, .only = page}, wait);
    if (files.empty() && !catalog.single_file)
      fail_at(ErrorCode::source, origin.name(), "this is a folder, and the spec names no files",
              "list them in logicalManifest.files");
    for (EntryId id = 0; id < catalog.manifest.size(); ++id) {
      const bool stands_for_it = catalog.single_file && files.size() == 1;
      if (catalog.manifest[id].kind == EntryKind::file)
        pins[stands_for_it ? files.front() : catalog.manifest[id].path] =
            catalog.replicas.front().pins[id];
    }
  }
  return pins;
}

}  // namespace

SourceFiles find_files(const Spec& spec, const Spec::Segment& segment,
                       const std::vector<std::string>& files, const AgentAccess& agents,
                       const WaitLimits& wait) {
  const auto listed = [&](const std::shared_ptr<Origin>& origin) {
    return SourceFiles{origin, listed_pins(*origin, files, wait)};
  };
  if (!segment.server) return listed(make_folder_origin(segment.path));

  const Url& server = *segment.server;
  const std::string name =
      server.site() + (segment.path.starts_with('/') ? "" : "/") + segment.path;
  const auto routes = std::make_shared<ExportOrigin>(name, server, segment.path);
  const auto insist = [&](const auto& attempt) {
    return persist(Backoff(wait.silence, spec.retries + 1), wait, attempt);
  };
  if (insist([&] { return routes->is_weightcast(wait); })) {
    const auto port = static_cast<std::uint16_t>(parse_unsigned(server.port).value_or(80));
    return listed(agents.origin(name, server.bare_host(), port, segment.path));
  }
  if (agents.tls && server.scheme != "https")
    fail_at(ErrorCode::source, name, "--tls was given, and this server has only plain HTTP",
            "serve it with 'weightcast agent' or over https, or leave out --tls");
  if (files.empty()) return listed(routes);
  SourceFiles found{routes};
  for (const std::string& path : files) {
    if (const auto size = insist([&] { return routes->size_of(path, wait); }))
      found.pins[path] = {.key = path, .size = *size};
  }
  return found;
}

}  // namespace weightcast
