// Writing an update to a folder is a broadcast in a group of one, from memory to the disk. So it is
// staged, published, linked and retired as any transfer's files are.
#include <nlohmann/json.hpp>

#include "base/codec.h"
#include "base/strings.h"
#include "base/system.h"
#include "engine/blocking_client.h"
#include "files/file_store.h"
#include "weightcast/live.h"

namespace weightcast {
namespace {

std::string safetensors_header(const Update& update) {
  constexpr std::size_t kAlignment = 8;
  nlohmann::ordered_json::object_t fields;
  Metadata metadata = update.metadata;
  metadata.try_emplace("format", "pt");  // without which older releases of transformers refuse it
  fields.emplace_back("__metadata__", metadata);
  for (std::uint64_t end = 0; const Tensor& tensor : update.tensors) {
    if (tensor.name == fields.front().first)
      fail(ErrorCode::usage, "safetensors cannot hold a tensor called __metadata__", "rename it");
    const std::uint64_t start = std::exchange(end, end + tensor.bytes.size());
    fields.emplace_back(tensor.name, nlohmann::ordered_json{{"dtype", tensor.dtype},
                                                            {"shape", tensor.shape},
                                                            {"data_offsets", {start, end}}});
  }
  std::string text =
      nlohmann::ordered_json(fields).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize((text.size() + kAlignment - 1) / kAlignment * kAlignment, ' ');
  Encoder out;
  out.put_fixed(text.size(), kAlignment);
  out.put_raw(text);
  return out.take();
}

class UpdateSource final : public ChunkSource {
 public:
  explicit UpdateSource(Update update) : update_(std::move(update)) {
    const std::uint32_t allowed = ~process_umask();
    if (update_.files.empty()) add_safetensors(0666 & allowed);
    const std::int64_t now = wall_time_ns();
    std::map<std::string, std::pair<Entry, const Update::File*>, decltype(&path_less)> entries(
        path_less);
    for (const Update::File& file : update_.files) {
      entries[file.path] = {{.path = file.path,
                             .kind = file.target.empty() ? EntryKind::file : EntryKind::link,
                             .attributes = {file.mode & 0777, now},
                             .target = file.target},
                            &file};
      for (std::string up(parent_of(file.path)); !up.empty() && up != "/"; up = parent_of(up))
        entries[up].first = {
            .path = up, .kind = EntryKind::directory, .attributes = {0777 & allowed, now}};
    }
    for (auto& [path, found] : entries) {
      auto& [entry, file] = found;
      auto& parts = parts_.emplace_back();
      for (const auto part : file != nullptr ? file->parts : decltype(file->parts)()) {
        if (!part.empty()) parts[std::exchange(entry.size, entry.size + part.size())] = part;
      }
      listing_.append(std::move(entry));
    }
  }

  [[nodiscard]] const Manifest& listing() const override { return listing_; }
  Content read(const Extent& extent, std::span<char> buffer, Cursor& /*cursor*/) const override {
    auto part = std::prev(parts_[extent.entry].upper_bound(extent.offset));
    for (std::size_t done = 0; done < extent.length; ++part) {
      const auto rest = part->second.subspan(extent.offset + done - part->first);
      const std::size_t length = std::min<std::size_t>(rest.size(), extent.length - done);
      std::memcpy(&buffer[done], rest.data(), length);
      done += length;
    }
    return {buffer.first(extent.length)};
  }
  void seal(IoWatchdog& /*watchdog*/) override {}
  [[noreturn]] void fail_changed(EntryId listed) const override {
    fail_at(ErrorCode::source_changed, listing_[listed].path,
            "the update changed while it was saved", "save it before the next call of next()");
  }

 private:
  // The widest numbers come first, so that each tensor is aligned in the file.
  void add_safetensors(std::uint32_t mode) {
    std::ranges::stable_sort(update_.tensors, std::greater<>(), [](const Tensor& tensor) {
      return std::countr_zero(tensor.bytes.size() | 8U);
    });
    header_ = safetensors_header(update_);
    auto& parts = update_.files.emplace_back(Update::File{"model.safetensors", mode}).parts;
    parts.push_back(std::as_bytes(std::span(header_)));
    for (const Tensor& tensor : update_.tensors) parts.push_back(tensor.bytes);
  }

  Update update_;
  std::string header_;
  Manifest listing_;
  std::vector<std::map<std::uint64_t, std::span<const std::byte>>> parts_;  // by entry, and offset
};

}  // namespace

void save(const Update& update, const std::string& folder, const LiveOptions& options) {
  if (folder.empty()) fail(ErrorCode::usage, "the folder is an empty string", "name one");
  GroupOptions alone{.alone = true, .peer_timeout = options.group.peer_timeout};
  alone.on_wait = options.group.on_wait;
  alone.on_log = [&](LogLevel level, std::string_view text) {
    if (level == LogLevel::warning && options.group.on_log) options.group.on_log(level, text);
  };
  Transfer transfer{.source = fmt::format("version {}", update.version), .destination = folder};
  transfer.options.delete_extra = options.transfer.delete_extra;
  transfer.options.link = options.transfer.link;
  transfer.options.keep = options.transfer.keep;
  transfer.options.sync = options.transfer.sync;
  transfer.options.direct_io = options.transfer.direct_io;
  const Membership membership = resolve_membership(alone, environment_variable);
  check_transfer(transfer, membership);
  const auto source = std::make_shared<UpdateSource>(update);
  const auto limits = BlockingClient::Limits::of(options.transfer.cancellation, std::nullopt);
  BlockingClient member(membership, alone);
  member.form(limits);
  const Report report = member.take_part(
      transfer, limits, nullptr, [transfer, source, timeout = alone.peer_timeout](Rank rank) {
        return std::make_shared<FileStore>(FileStore::Setup{.transfer = transfer,
                                                            .rank = rank,
                                                            .alone = true,
                                                            .timeout = timeout,
                                                            .made_source = source});
      });
  if (report.error) throw Failure(*report.error);
  if (const NodeReport* self = report.self(); self != nullptr && self->error)
    throw Failure(*self->error);
}

}  // namespace weightcast
