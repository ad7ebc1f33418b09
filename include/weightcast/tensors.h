// Tensors on their way into the library, and out of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weightcast {

using Metadata = std::map<std::string, std::string>;

struct Tensor {
  std::string name;
  std::string dtype;  // as safetensors names it: "BF16", "F32", "I64", "F8_E4M3", "BOOL", ...
  std::vector<std::uint64_t> shape;
  std::span<const std::byte> bytes;  // in host memory, row by row. Borrowed
};

// Takes one version's tensors, one after another. Each call throws Failure (usage) for a repeated
// name, or for bytes that do not fit the type and the shape.
class TensorWriter {
 public:
  // Its bytes may be only the first of them, or none. If all prove to be those of the earlier
  // tensor called `like`, the two are tied, and travel once.
  virtual void add(const Tensor& tensor, const std::optional<std::string>& like) = 0;
  // More bytes of the last one.
  virtual void append(std::span<const std::byte> bytes) = 0;
  // A whole one, whose bytes stay as they are until the call that runs the source has returned. It
  // is faster than add(), which has read the bytes when it returns.
  virtual void borrow(const Tensor& tensor) = 0;
  // Another name for a tensor that has been added.
  virtual void tie(const std::string& name, const std::string& earlier) = 0;

  TensorWriter() = default;
  TensorWriter(const TensorWriter&) = delete;
  TensorWriter& operator=(const TensorWriter&) = delete;
  virtual ~TensorWriter() = default;
};

// It is called once, on the caller's thread.
using TensorSource = std::function<void(TensorWriter&)>;

// One version, as a receiver gets it.
struct Update {
  struct File {
    std::string path;
    std::uint32_t mode = 0;
    std::string target;                             // if it is a link
    std::vector<std::span<const std::byte>> parts;  // its content
  };

  std::int64_t version = 0;
  Metadata metadata;
  std::vector<Tensor> tensors;  // in the order in which they were given
  // Names, since this receiver's last update. At first all have changed.
  std::vector<std::string> changed;
  std::vector<std::string> removed;
  bool restarted = false;   // it is from another publisher than the last, and may have any number
  std::vector<File> files;  // if files were published
  std::shared_ptr<const void> memory;  // keeps all of the bytes in place
};

}  // namespace weightcast
