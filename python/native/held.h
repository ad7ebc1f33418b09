#pragma once

#include <unistd.h>

#include "gil.h"
#include "weightcast/error.h"

namespace weightcast::python {

// An object of the library that has threads, made safe against what Python programs do: threads,
// forks, and use after close().
template <class Value>
class Held {
 public:
  // `noun` is for messages.
  explicit Held(Value value, std::string noun = "group")
      : value_(std::make_unique<Value>(std::move(value))), noun_(std::move(noun)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { drop(); }

  template <class Call>
  auto use(const Call& call) {
    require_open();
    require_idle();
    // The GIL guards the flag.
    busy_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> done(&busy_, [](bool* busy) { *busy = false; });
    return without_gil([&] { return call(*value_); });
  }

  // For what any thread may ask, even during a call. It keeps the GIL, so nobody closes this
  // meanwhile.
  const Value& peek() const {
    require_open();
    return *value_;
  }
  [[nodiscard]] bool is_open() const { return value_ && ::getpid() == process_; }

  void close() {
    if (::getpid() == process_) require_idle();
    drop();
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    throw Failure({.code = ErrorCode::usage,
                   .cause = "the " + noun_ + " cannot be used: " + why,
                   .remedy = "make one call at a time, on an open " + noun_ + " of this process"});
  }

  void require_open() const {
    if (::getpid() != process_) refuse("it belongs to the process that this one was forked from");
    if (!value_) refuse("it has been closed");
  }

  void require_idle() const {
    if (busy_) refuse("another call on it has not returned");
  }

  void drop() noexcept {
    std::unique_ptr<Value> value = std::move(value_);
    // A forked child has none of the threads that the destructor would wait for. And at the
    // interpreter's exit, a daemon thread may still be in a call.
    if (::getpid() != process_ || busy_) std::ignore = value.release();
    without_gil([&] { value.reset(); });
  }

  std::unique_ptr<Value> value_;
  std::string noun_;
  pid_t process_ = ::getpid();
  bool busy_ = false;
};

}  // namespace weightcast::python
