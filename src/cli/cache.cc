#include "cache.h"

#include <fmt/ranges.h>

#include "help_text.h"
#include "json.h"
#include "shared_options.h"
#include "summary.h"

namespace weightcast::cli {
namespace {

Json cache_json(const CacheReport& report) {
  Json sources = Json::array();
  for (const CachedSource& held : report.sources) {
    sources.push_back(
        {{"source", printable(held.source)},
         {"revision", held.revision.empty() ? Json() : Json(printable(held.revision))},
         {"files", held.files},
         {"bytes", held.bytes},
         {"files_held", held.files_held},
         {"bytes_held", held.bytes_held},
         {"pinned", held.pinned}});
  }
  Json object = {{"host", printable(report.host)},
                 {"capacity", report.capacity},
                 {"bytes_held", report.bytes_held},
                 {"sources", sources},
                 {"bytes_removed", report.bytes_removed}};
  add_provenance(object, report.fetched);
  add_error(object, report.error);
  return object;
}

std::string headline(const CacheOptions& options, const CacheReport& report) {
  std::string line = fmt::format("{} holds {} of {}", printable(report.host),
                                 format_size(report.bytes_held), format_size(report.capacity));
  if (report.fetched != Provenance{}) line += "; " + provenance_text(report.fetched);
  if (options.action == CacheAction::remove)
    return line + fmt::format("; {} removed", format_size(report.bytes_removed));
  return report.sources.empty() && !options.source.empty() ? line + ", and nothing of this source"
                                                           : line;
}

std::string source_line(const CachedSource& held) {
  constexpr std::size_t kDigits = 12;
  return fmt::format("  {}{}{}  {} of {} files, {}{}", printable(held.source),
                     held.revision.empty() ? "" : "@", printable(held.revision.substr(0, kDigits)),
                     held.files_held, held.files, format_size(held.bytes_held),
                     held.pinned ? ", pinned" : "");
}

}  // namespace

const CLI::App* add_agent_command(CLI::App& parent, AgentCommand& command) {
  CLI::App& app = *parent.add_subcommand(
      "agent", "Run this node's part of the cluster cache, or serve folders, until stopped");
  app.footer(kAgentExamples);
  AgentOptions& options = command.options;
  const Section section(app, "Options");
  section
      .values("--export", "DIR", "A folder to serve; may be repeated", append_to(options.exports))
      ->allow_extra_args();
  section.value("--listen,--port", "[IP:]PORT",
                "Where to listen (default: port 18080 on every address)", store_in(options.listen));
  section.value("--token-file", "FILE", kTokenHelp, store_in(options.token_file));
  section.flag("--no-auth", options.no_auth,
               "Serve callers that have no token, and turn on the HTTP API for transfer specs");
  section.flag("--tls", options.tls,
               "Encrypt every connection, even if the caller does not pass --tls");
  section.flag("-q,--quiet", command.output.quiet, "Print only errors");
  section.flag("-v,--verbose", command.output.verbose, "Also print each request");
  const Section cache(app, "The cluster cache");
  cache.value("--cache", "DIR",
              "The folder in which to cache downloads, which are shared with other agents",
              store_in(options.cache));
  cache.value("--cache-size", "SIZE",
              "The most to keep (default: whatever leaves a tenth of the disk free)",
              [&options](const std::string& text) {
                options.cache_size = parse_size(text);
                if (options.cache_size == 0)
                  refuse("a cache of 0 bytes holds nothing", "give a size such as 500G");
              });
  cache.values("--peers", "NAME,...",
               "The other agents: hosts, ranges, or a name with many addresses",
               [&options](const std::string& text) {
                 std::ranges::move(parse_host_list(text), std::back_inserter(options.peers));
               });
  cache.values("--allow", "PREFIX",
               "Download only from sources that start with this; may be repeated (default: hf://)",
               append_to(options.allow));
  cache.value("--hub", "[IP:]PORT",
              "Serve Hugging Face clients on this port (default address: loopback)",
              store_in(options.hub));
  cache.value("--locality", "PATH",
              "This node's place in the network, largest part first: pod2/rack7",
              store_in(options.locality));
  cache.values("--interface", "LIST", "Interfaces or subnets on which other agents reach this one",
               append_items_to(options.interfaces));
  cache.value("--peer-timeout", "S",
              "How long to retry a source or another agent (default: 60 seconds)",
              parse_to(options.peer_timeout, parse_seconds));
  add_transport_options(app, options.transport, options.rdma_devices, nullptr);
  add_compress_option(app, options.compress);
  return &app;
}

const CLI::App* add_cache_command(CLI::App& parent, CacheCommand& command) {
  CLI::App& app = *parent.add_subcommand("cache", "See and manage what the agents' caches hold");
  app.footer(kCacheExamples);
  CacheOptions& options = command.options;
  const Section section(app, "Options");
  section.choice("ACTION",
                 std::vector{CacheAction::list, CacheAction::warm, CacheAction::pin,
                             CacheAction::unpin, CacheAction::remove},
                 "What to do", options.action);
  app.get_option("ACTION")->required();
  section.value("SOURCE", "", "A source, as for pull. Without one, list shows everything",
                store_in(options.source));
  section.value("--via", "HOST[:PORT]", "The agent to ask (default: WEIGHTCAST_VIA, or localhost)",
                store_in(options.via));
  section.flag("--all-peers", options.all_peers,
               "Do the same on every agent that is connected to it");
  section.values("--include", "GLOB", "Warm or pin only these files; may be repeated",
                 append_to(options.include));
  section.values("--exclude", "GLOB", "Do not warm or pin these files; may be repeated",
                 append_to(options.exclude));
  section.flag("--request-payer", options.request_payer,
               "Accept the charges of an S3 Requester Pays bucket");
  section.value("--token-file", "FILE", kTokenHelp, store_in(options.token_file));
  section.flag("--no-auth", options.no_auth, "Ask agents that were started with --no-auth");
  section.flag("--tls", options.tls, "Encrypt even if the agents do not");
  section.flag("--json", command.output.json, "Print the result as JSON");
  section.flag("-q,--quiet", command.output.quiet, "Print only errors");
  return &app;
}

std::string ready_line(const AgentOptions& options, const Agent& agent) {
  std::vector<std::string> served = options.exports;
  if (!options.cache.empty()) served.push_back("the cache in " + options.cache);
  return fmt::format(
      "serving {} on port {}{}{}", printable(fmt::format("{}", fmt::join(served, ", "))),
      agent.port(), options.no_auth ? ", to anyone" : "",
      options.hub.empty() ? "" : fmt::format("; HF_ENDPOINT has port {}", agent.hub_port()));
}

ExitStatus run_and_print(const CacheCommand& command, Console& console) {
  Json agents = Json::array();
  bool ok = true;
  for (const CacheReport& report : manage_cache(command.options)) {
    agents.push_back(cache_json(report));
    ok = ok && !report.error;
    if (report.error) console.say("error: " + report.error->message());
    if (report.error || command.output.json || command.output.quiet) continue;
    fmt::print("{}\n", headline(command.options, report));
    for (const CachedSource& held : report.sources) fmt::print("{}\n", source_line(held));
  }
  if (command.output.json) fmt::print("{}\n", Json{{"ok", ok}, {"agents", agents}}.dump());
  return ok ? kSuccess : kFailed;
}

}  // namespace weightcast::cli
