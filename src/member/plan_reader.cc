#include "member/plan_reader.h"

#include "store/synthetic.h"
#include "wire/entry_pages.h"
#include "wire/frame.h"

namespace weightcast {

bool PlanReader::take(const Message& message) {
  return std::visit(
      [&](const auto& kind) {
        if constexpr (requires { this->on(kind); }) {
          if (!messages_.empty() && std::holds_alternative<msg::Preamble>(messages_.back()))
            fail_unexpected_message();
          this->on(kind);
          messages_.push_back(message);
          return true;
        }
        return false;
      },
      message);
}

void PlanReader::on(const msg::Entries& entries) {
  if (pulls_) {
    catalog_reader_.take(entries);
    return;
  }
  unpack_entries(entries.page, [&](Entry entry) {
    if (skips_reading(bench_mode_)) entry.hole_bytes = 0;
    manifest.append(std::move(entry));
  });
}

void PlanReader::on(const msg::Pins& pins) {
  auto whole = catalog_reader_.take(pins);
  if (!whole) return;
  if (!pulls_) fail_unexpected_message();
  manifest = std::exchange(whole->manifest, {});
  orders.reached.insert(whole->reached);
  orders.has_modes = whole->has_modes;
  catalog = std::make_shared<const Catalog>(std::move(*whole));
}

}  // namespace weightcast
