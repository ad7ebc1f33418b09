// Gives every node all the shards of some checkpoints, on one group. Run it under a launcher:
//   srun share_checkpoints /ckpt/step-100 /ckpt/step-200
#include <weightcast/weightcast.h>

#include <iostream>

int main(int argc, char** argv) {
  try {
    auto group = weightcast::Group::form({});
    for (int i = 1; i < argc; ++i) {
      const weightcast::Report report = group.all_gather(argv[i]);
      if (report.error) std::cerr << report.error->message() << '\n';
      for (const weightcast::NodeReport& node : report.nodes) {
        if (node.error) std::cerr << node.error->message() << '\n';
      }
      if (!report.ok()) return 1;
      if (group.rank() == 0) std::cout << argv[i] << ": " << report.files << " files\n";
    }
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
