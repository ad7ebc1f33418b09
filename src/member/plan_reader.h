#pragma once

#include "store/store.h"
#include "wire/catalog_pages.h"

namespace weightcast {

// Takes in what comes before a member's Start: the manifest, and all that is sent with it. It keeps
// the messages, so that a coordinator which has taken over can have them back.
class PlanReader {
 public:
  explicit PlanReader(const Transfer& transfer)
      : pulls_(transfer.operation == Operation::pull), bench_mode_(transfer.options.bench_mode) {}

  // False if the message is of another kind. Throws Failure (protocol or limit).
  bool take(const Message& message);
  [[nodiscard]] const std::vector<Message>& messages() const { return messages_; }

  Manifest manifest;
  std::shared_ptr<const Catalog> catalog;  // in a pull. It has no manifest
  Store::Orders orders;

 private:
  void on(const msg::Entries& entries);
  void on(const msg::Pins& pins);
  void on(const msg::Reached& reached) { orders.reached.insert(reached.places); }
  void on(const msg::Preamble& preamble) { orders.preamble = preamble; }
  static void on(const msg::Roles& /*for_the_next_coordinator*/) {}
  static void on(const msg::PlanRecord& /*likewise*/) {}

  bool pulls_;
  BenchMode bench_mode_;
  CatalogReader catalog_reader_;
  std::vector<Message> messages_;
};

}  // namespace weightcast
