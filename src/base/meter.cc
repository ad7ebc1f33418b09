#include "base/meter.h"

#include <ctime>
#include <utility>

#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

// Asking for the time in the queue costs several system calls, so it is done seldom.
constexpr Seconds kSettlingPeriod{0.05};
constexpr Seconds kWorthAsking{0.001};

thread_local Meter* thread_meter = nullptr;

Seconds thread_running_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Since the last call. Zero under a kernel that does not keep count.
Seconds take_queueing_time() {
  thread_local Seconds before{};
  const std::string text = read_kernel_file("/proc/thread-self/schedstat");
  const auto numbers = split(text, ' ');
  const Seconds now =
      std::chrono::nanoseconds(numbers.size() > 1 ? parse_unsigned(numbers[1]).value_or(0) : 0);
  return std::max(now - std::exchange(before, now), Seconds(0));
}

}  // namespace

void TimeAccount::add(const Waited& more) {
  disk_ += more.disk.count();
  parent_ += more.parent.count();
  cpu_ += more.cpu.count();
}

Waited TimeAccount::total() const { return {Seconds(disk_), Seconds(parent_), Seconds(cpu_)}; }

Meter::During::During(Phase phase) {
  if (thread_meter != nullptr)
    before_ = thread_meter->phase_ == phase ? phase : thread_meter->enter(phase);
}

Meter::During::~During() {  // NOLINT(bugprone-exception-escape): only when out of memory
  if (thread_meter != nullptr && thread_meter->phase_ != before_) thread_meter->enter(before_);
}

Seconds Meter::take_running_time() {
  if (thread_meter == nullptr) return {};
  if (Clock::now() - thread_meter->since_ > kSettlingPeriod / 10)
    thread_meter->enter(thread_meter->phase_);
  return std::exchange(thread_meter->untaken_, {});
}

Meter::Sleep Meter::take_sleep(Seconds least) {
  if (thread_meter == nullptr ||
      thread_meter->sleep_.span + (Clock::now() - thread_meter->settled_) < least)
    return {};
  thread_meter->enter(thread_meter->phase_);
  thread_meter->settle();
  return std::exchange(thread_meter->sleep_, {});
}

Meter::Meter(TimeAccount& account) : account_(account), ran_until_(thread_running_time()) {
  thread_meter = this;
}

Meter::~Meter() {  // NOLINT(bugprone-exception-escape): only when out of memory
  enter(Phase::idle);
  settle();
  thread_meter = nullptr;
}

Meter::Phase Meter::enter(Phase phase) {
  const Clock::time_point now = Clock::now();
  const Seconds ran_until = thread_running_time();
  const Seconds ran = ran_until - std::exchange(ran_until_, ran_until);
  running_ += ran;
  untaken_ += ran;
  not_running_.at(static_cast<std::size_t>(phase_)) += now - std::exchange(since_, now) - ran;
  if (now - settled_ > kSettlingPeriod) settle();
  return std::exchange(phase_, phase);
}

// The kernel does not say in which phase the thread was queueing. A disk gets the benefit of the
// doubt.
void Meter::settle() {
  sleep_.span += since_ - std::exchange(settled_, since_);
  auto [idle, disk, parent, receiver] = std::exchange(not_running_, {});
  Seconds queueing =
      idle + disk + parent + receiver > kWorthAsking ? take_queueing_time() : Seconds(0);
  Seconds cpu = std::exchange(running_, {});
  for (Seconds* waited : {&disk, &parent, &receiver, &idle}) {
    *waited = std::max(*waited, Seconds(0));
    const Seconds part = std::min(*waited, queueing);
    *waited -= part;
    queueing -= part;
    cpu += part;
  }
  sleep_.on_links += parent + receiver;
  sleep_.idle += idle;
  account_.add({disk, parent, cpu});
}

}  // namespace weightcast
