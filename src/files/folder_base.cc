#include "files/folder_base.h"

#include <deque>

#include "base/strings.h"

namespace weightcast {
namespace {

class FileOfBase final : public ReadableFile {
 public:
  FileOfBase(File file, std::uint64_t size) : file_(std::move(file)), size_(size) {}

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] bool read(std::uint64_t offset, std::span<char> out) const override try {
    return file_.read_at(offset, out);
  } catch (const Failure&) {
    return false;
  }

 private:
  File file_;
  std::uint64_t size_;
};

}  // namespace

// Links to files are followed, as a Hugging Face cache needs. Links to folders may make a circle.
std::vector<Base::Listed> FolderBase::list(std::size_t most) const {
  std::vector<Listed> files;
  for (std::deque<std::string> folders{""}; !folders.empty() && most > 0; folders.pop_front()) {
    try {
      for (const std::string& name : folder_.names(folders.front())) {
        if (most == 0 || is_passed_over(name)) continue;
        --most;
        std::string path = join_path(folders.front(), name);
        auto status = folder_.status(path, Links::stop);
        if (status && status->is_directory()) folders.push_back(path);
        if (status && status->is_link() && folder_.is_readable(path))
          status = folder_.status(path, Links::follow);
        if (status && status->is_file()) files.push_back({std::move(path), status->size});
      }
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): what cannot be read is not there
    }
  }
  return files;
}

std::unique_ptr<ReadableFile> FolderBase::open(const std::string& path) const try {
  auto file = open_ ? open_(folder_.path(path)) : folder_.open_if_there(path, Links::follow);
  const Status status = file ? file->status() : Status{};
  if (!file || !status.is_file()) return nullptr;
  return std::make_unique<FileOfBase>(std::move(*file), status.size);
} catch (const Failure&) {
  return nullptr;
}

}  // namespace weightcast
