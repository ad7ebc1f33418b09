// A transfer spec, read and checked. docs/specs.md describes the keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "origin/web/url.h"
#include "weightcast/report.h"

namespace weightcast {

struct Spec {
  enum class Mode : std::uint8_t { single_source, striped, all_gather };

  struct Range {
    std::string path;
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::string key;  // its place in the spec, for errors
  };

  struct File {
    std::string path;
    std::uint64_t size = 0;
    bool required = true;
  };

  struct Segment {
    std::string id;
    double weight = 1;
    std::optional<Url> server;  // empty if `path` is local
    std::string path;
    std::optional<std::vector<Range>> ranges;  // empty for all of every file
  };

  struct Peer {
    std::string name;
    int rank = 0;
    std::vector<Range> owned;
  };

  struct Ring {
    std::string session;
    int rank = 0;
    int size = 1;
    std::string first_host;  // rank 0's
    std::vector<Peer> peers;
  };

  std::string task;
  std::string artifact;
  std::string digest;
  Mode mode = Mode::single_source;
  std::vector<File> files;  // empty if the first source's path is the one file
  std::vector<Segment> segments;
  std::optional<Ring> ring;
  std::string temp_path;
  std::string final_path;
  std::uint64_t chunk_bytes = 0;  // of the reported chunks; 0 for whole files
  bool crc = false;
  bool preserve = false;
  std::size_t streams = 8;
  int retries = 1;
  Seconds timeout{30};

  // Throws Failure (usage), naming the key.
  static Spec parse(std::string_view text);
};

[[noreturn]] void fail_spec(const std::string& key, std::string_view problem);

}  // namespace weightcast
