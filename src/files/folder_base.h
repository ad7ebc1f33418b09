#pragma once

#include <functional>

#include "files/file.h"
#include "store/base.h"

namespace weightcast {

// A folder as a base. It stays that folder when a link that led to it is moved.
class FolderBase : public Base {
 public:
  // `open` gets a path in the folder, and may throw Failure. Without it, any file may be opened.
  explicit FolderBase(Directory folder, std::function<File(const std::string&)> open = {})
      : folder_(std::move(folder)), open_(std::move(open)) {}

  [[nodiscard]] const Directory& folder() const { return folder_; }
  [[nodiscard]] std::vector<Listed> list(std::size_t most) const override;
  [[nodiscard]] std::unique_ptr<ReadableFile> open(const std::string& path) const override;

 private:
  Directory folder_;
  std::function<File(const std::string&)> open_;
};

}  // namespace weightcast
