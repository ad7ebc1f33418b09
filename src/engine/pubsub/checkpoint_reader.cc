#include "engine/pubsub/checkpoint_reader.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/codec.h"
#include "base/strings.h"
#include "files/file_source.h"

namespace weightcast {
namespace {

class CheckpointReader {
 public:
  CheckpointReader(const FileSource& source, VersionWriter& writer, const Task& check)
      : source_(source), writer_(writer), check_(check) {}

  void add(EntryId id) {
    const Entry& entry = source_.listing()[id];
    if (entry.kind == EntryKind::directory) return;
    if (entry.path.ends_with(".index.json")) require_shards(id);
    std::vector<TableItem> items;
    if (entry.kind == EntryKind::file && is_named_as_safetensors(entry.path)) items = split_up(id);
    if (items.empty()) items = {{.name = entry.path, .size = entry.size, .target = entry.target}};
    for (std::uint64_t offset = 0; TableItem & item : items) {
      constexpr std::uint64_t kPieceBytes = 32 * std::uint64_t{kLiveChunkBytes};
      const std::uint64_t end = offset + item.size;
      item.file = entry.path;
      item.mode = entry.attributes.mode;
      writer_.begin(std::move(item));
      for (; offset < end; offset = std::min(offset + kPieceBytes, end))
        writer_.append(std::as_bytes(read(id, offset, std::min(kPieceBytes, end - offset))));
    }
  }

 private:
  static constexpr std::uint64_t kLongestJson = 32 << 20;

  std::span<const char> read(EntryId id, std::uint64_t offset, std::uint64_t size) {
    check_();
    const Content content =
        source_.read({id, offset, static_cast<std::uint32_t>(size)}, cursor_.buffer(size), cursor_);
    if (content.hole) std::ranges::fill(content.bytes, 0);
    return content.bytes;
  }

  nlohmann::json read_json(EntryId id, std::uint64_t offset, std::uint64_t size) {
    if (size == 0 || size > kLongestJson) return {};
    const auto text = read(id, offset, size);
    return nlohmann::json::parse(text.begin(), text.end(), nullptr, false);
  }

  [[noreturn]] void fail_unfinished(const std::string& path, const std::string& cause) const {
    const SourceFacts& facts = source_.facts();
    fail_at(ErrorCode::source, facts.is_file ? facts.path : join_path(facts.path, path), cause,
            "publish the checkpoint once all of it has been saved");
  }

  void require_shards(EntryId id) {
    const Entry& entry = source_.listing()[id];
    const nlohmann::json index = read_json(id, 0, entry.size);
    const auto shards = index.find("weight_map");
    if (shards == index.end() || source_.facts().is_file) return;
    for (const nlohmann::json& shard : *shards) {
      if (!shard.is_string()) continue;
      const std::string path = join_path(parent_of(entry.path), shard.get<std::string>());
      if (!source_.listing().find(path))
        fail_unfinished(path, "it is missing, and " + entry.path + " names it");
    }
  }

  // Empty unless the header and tensors with new names are all that the file holds.
  std::vector<TableItem> split_up(EntryId id) {
    constexpr std::uint64_t kLengthBytes = 8;
    const Entry& entry = source_.listing()[id];
    if (entry.size < kLengthBytes) fail_unfinished(entry.path, "it has no header");
    const auto start = read(id, 0, kLengthBytes);
    const std::uint64_t length = Decoder({start.data(), start.size()}).get_fixed(kLengthBytes);
    if (length > kLongestJson) return {};
    if (kLengthBytes + length > entry.size) fail_unfinished(entry.path, "its header is cut short");
    const nlohmann::json header = read_json(id, kLengthBytes, length);

    std::multimap<std::pair<std::uint64_t, std::uint64_t>, TableItem> tensors;
    try {
      for (const auto& [name, fields] : header.items()) {
        if (name == "__metadata__") continue;
        TableItem item{name, fields.at("dtype"), fields.at("shape")};
        item.size = tensor_bytes(name, item.dtype, item.shape);
        tensors.emplace(fields.at("data_offsets"), std::move(item));
      }
    } catch (const nlohmann::json::exception&) {
      return {};
    } catch (const Failure&) {
      return {};
    }
    std::vector<TableItem> items{{.name = entry.path, .size = kLengthBytes + length}};
    std::uint64_t end = 0;
    for (const auto& [range, item] : tensors) {
      if (range != std::pair(end, end + item.size)) return {};
      end = range.second;
      items.push_back(item);
    }
    const std::uint64_t size = kLengthBytes + length + end;
    if (size > entry.size)
      fail_unfinished(entry.path,
                      fmt::format("it has {} bytes, and its header says {}", entry.size, size));
    const bool repeats_a_name = std::any_of(items.begin() + 1, items.end(), [&](const auto& item) {
      return writer_.has_tensor(item.name);
    });
    return size == entry.size && !repeats_a_name ? items : std::vector<TableItem>();
  }

  const FileSource& source_;
  VersionWriter& writer_;
  const Task& check_;
  Cursor cursor_;
};

}  // namespace

void read_checkpoint(const std::string& path, VersionWriter& writer, const Task& check,
                     const Warn& warn) {
  IoWatchdog watchdog;
  const std::shared_ptr<FileSource> source = FileSource::open(path);
  source->scan({}, watchdog, warn);
  if (source->listing().files() == 0)
    fail_at(ErrorCode::source, path, "there are no files to publish",
            "save the checkpoint there first");
  CheckpointReader reader(*source, writer, check);
  for (EntryId id = 0; id < source->listing().size(); ++id) reader.add(id);
  source->seal(watchdog);
}

}  // namespace weightcast
