#pragma once

#include "member/chunk_scheduler.h"
#include "wire/connection.h"

namespace weightcast {

// Fetches chunks of one object from its origin, into its ChunkStore.
class OriginDownload : public Interface {
 public:
  virtual void add(const ChunkList& chunks) = 0;
  virtual void remove(const ChunkList& chunks) = 0;
  virtual void stop() = 0;
};

// An agent's fetching and serving of objects, each with a ChunkScheduler, as its Tracker says. What
// is under way goes on while it has no tracker.
class SwarmMember : Pinned {
 public:
  struct Handlers {
    // Does not block.
    std::function<bool(const ObjectId&)> holds;
    // On a worker, so it must own what it uses. A store that owns the object's chunks. Throws
    // Failure.
    std::function<std::shared_ptr<ChunkStore>(const ObjectId&, const std::optional<ObjectId>& base)>
        open_held;
    // The result lives as long as the jobs.
    std::function<std::unique_ptr<LinkIo>(TransferId, JobRunner&)> open_links;
  };
  struct Fetch {
    ObjectId id;
    std::optional<ObjectId> base;  // that the store has
    std::shared_ptr<ChunkStore> store;
    std::shared_ptr<SinkFactory> destination;
    // The result lives as long as the jobs, to which its failures go.
    std::function<std::unique_ptr<OriginDownload>(JobRunner&, std::function<void(const Delivery&)>)>
        open_origin;
    std::function<void(const ChunkList&)> on_held;
    // Once, with the error if the sink has not finished the object.
    std::function<void(const std::optional<Error>&)> on_end;
  };

  // It keeps the rank and the roster of `context` up to date.
  SwarmMember(Context& context, Handlers handlers);
  ~SwarmMember();

  // `on_lost` is told where the tracker has sent its agents, if anywhere.
  void follow(std::unique_ptr<Connection> tracker,
              std::function<void(std::optional<Contact>)> on_lost);
  // Takes the place of an earlier one of the same object.
  void fetch(Fetch fetch);
  // The object is no longer on the disk, or is damaged.
  void drop(const ObjectId& id, const Error& why);
  void take_census(std::function<void(const std::vector<Peer>&)> then);

  // Null if it has no part in that transfer.
  [[nodiscard]] LinkIo* links(TransferId id) const;
  // Those that share its tracker. 0 while it is looking for one.
  [[nodiscard]] std::uint32_t agents() const { return agents_; }
  // Of the bytes that it has received and sent, in all its life.
  [[nodiscard]] msg::Counters counters() const;

 private:
  class Session;

  void on_message(const Envelope& envelope);
  void on(const msg::Lookup& lookup);
  void on(const msg::Neighbour& neighbour);
  void on(const msg::SwarmDuties& duties);
  void on(const msg::Headcount& count) { agents_ = count.agents; }
  void on(const msg::Census& census);
  void on(const msg::Redirect& redirect) { leave(redirect.tracker); }
  void leave(std::optional<Contact> successor);
  Session& open_session(const ObjectId& id);
  void serve(const msg::SwarmDuties::Object& duty);
  void tick();
  void send_update_soon();
  void send_update(bool with_heartbeats);

  Context& context_;
  Handlers handlers_;
  std::unique_ptr<Connection> tracker_;
  std::function<void(std::optional<Contact>)> on_lost_;
  // Each tracker has ranks of its own. The last one's stay in use until this one gives duties.
  bool has_duties_ = false;
  Roster neighbours_;
  std::uint32_t agents_ = 0;
  std::vector<ObjectId> lost_;  // that the tracker has yet to hear of
  std::vector<std::function<void(const std::vector<Peer>&)>> census_takers_;
  msg::Counters ended_;  // of the sessions that are gone
  std::map<ObjectId, std::unique_ptr<Session>> sessions_;
  Timer update_;
  Timer ticker_;
};

}  // namespace weightcast
