#include "base/scheduler.h"

#include <mutex>

namespace weightcast {

// Only the loop's thread writes `loop`, so that thread reads it without the lock.
struct Scope::Gate {
  std::mutex mutex;
  Scheduler* loop = nullptr;
};

Scope::Scope(Scheduler& loop) : gate_(std::make_shared<Gate>()) {
  gate_->loop = &loop;
  poster_ = [gate = gate_](Task task) {
    const std::scoped_lock lock(gate->mutex);
    if (gate->loop == nullptr) return;
    gate->loop->post([gate, task = std::move(task)] {
      if (gate->loop != nullptr) task();
    });
  };
}

Scope::~Scope() {
  const std::scoped_lock lock(gate_->mutex);
  gate_->loop = nullptr;
}

void Timer::every(Seconds period, const Task& task) {
  after(period, [this, period, task] {
    every(period, task);
    task();
  });
}

}  // namespace weightcast
