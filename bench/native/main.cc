#include <fmt/core.h>

#include <vector>

#include "weightcast/text.h"
#include "yardsticks.h"

// NOLINTNEXTLINE(bugprone-exception-escape): a crash is the right report
int main(int argc, char** argv) {
  using namespace weightcast;
  using namespace weightcast::yardsticks;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto word = [&](std::size_t index, const char* otherwise) {
    return index < words.size() ? words[index] : otherwise;
  };
  const std::string name = word(0, "");
  try {
    if (name == "serve-reads") {
      serve_reads();
    } else if (name == "read") {
      read_bare(parse_size(word(1, "")));
    } else if (name == "send") {
      send_file(word(1, ""));
    } else if (name == "receive") {
      receive_file(word(1, ""));
    } else if (name == "codec") {
      time_codec(word(1, ""), parse_size(word(2, "512K")), std::stoi(word(3, "5")));
    } else if (name == "delta") {
      time_delta(word(1, ""), word(2, ""), parse_size(word(3, "512K")), std::stoi(word(4, "5")));
    } else if (name == "nccl") {
      return compare_nccl(std::stoi(word(1, "3")), parse_size(word(2, "4G"))) ? 0 : 1;
    } else {
      fmt::print(stderr,
                 "give serve-reads, read SIZE, send FILE, receive FILE, codec FILE [CHUNK [RUNS]], "
                 "delta BASE FILE [CHUNK [RUNS]], or nccl [RANKS [SIZE]]\n");
      return 2;
    }
  } catch (const Failure& failure) {
    fmt::print(stderr, "{}\n", failure.what());
    return 1;
  }
}
