// A member that stays in its group, and runs one transfer for each line of JSON on its input.
//   weightcast_soak_member RANK SIZE COORDINATOR tls|plain
// It is C++ and not Python, so that it runs under the sanitizers. SIGINT cancels a transfer.
#include <malloc.h>
#include <weightcast/weightcast.h>

#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>

namespace {

using nlohmann::json;
using weightcast::Operation;

std::atomic<int> interrupted = 0;

weightcast::Transfer transfer_of(const json& order) {
  weightcast::Transfer transfer{.source = order.at("source"),
                                .destination = order.at("destination")};
  for (const auto operation :
       {Operation::broadcast, Operation::all_gather, Operation::gather, Operation::pull}) {
    if (order.at("operation") == std::string(to_string(operation))) transfer.operation = operation;
  }
  transfer.options = {.root = order.at("root"),
                      .delete_extra = order.at("delete"),
                      .chunk_size = order.at("chunk_size"),
                      .streams = order.at("streams"),
                      .limit_rate = order.value("limit_rate", 0U),
                      .sync = order.at("sync")};
  return transfer;
}

void take_orders(const std::vector<std::string>& words) {
  weightcast::Cancellation cancellation;
  auto group = weightcast::Group::form({.rank = std::stoi(words.at(1)),
                                        .world_size = std::stoi(words.at(2)),
                                        .coordinator = words.at(3),
                                        .tls = words.at(4) == "tls",
                                        .on_wait = [&] {
                                          if (interrupted.exchange(0) != 0) cancellation.cancel();
                                        }});
  std::cout << "{}\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    const weightcast::Transfer transfer = transfer_of(json::parse(line));
    cancellation = transfer.options.cancellation;
    const weightcast::Report report = group.run(transfer);
    const weightcast::NodeReport own =
        report.self() == nullptr ? weightcast::NodeReport() : *report.self();
    const auto error = report.error ? report.error : own.error;
    const auto heap = ::mallinfo2();
    std::cout << json{{"ok", report.ok()},
                      {"state", to_string(own.state)},
                      {"coordinator", report.coordinator},
                      {"damaged", own.chunks_damaged},
                      {"heap_kib", (heap.uordblks + heap.hblkhd) >> 10},
                      {"error", error ? error->message() : ""}}
              << '\n'
              << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::ignore = std::signal(SIGINT, [](int) { interrupted = 1; });
  try {
    take_orders({argv, argv + argc});
  } catch (const std::exception& exception) {
    std::cerr << exception.what() << '\n';
    return 1;
  }
}
