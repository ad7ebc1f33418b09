// Giving up and taking the GIL, on threads that may outlive the interpreter.
//
// Python ends a daemon thread that asks for the GIL during its exit by unwinding the thread's
// stack, which aborts the process at the first frame that may not throw. So such a thread is made
// to sleep until the process has ended, as Python itself does from 3.14 on.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>

namespace weightcast::python {

// Make one wherever this thread may have to wait for the GIL, inside whatever else has a
// destructor.
class StopAtExit {
 public:
  StopAtExit() = default;
  StopAtExit(const StopAtExit&) = delete;
  StopAtExit& operator=(const StopAtExit&) = delete;
  ~StopAtExit() { stop_if_exiting(); }

  static void stop_if_exiting() {
    while (Py_IsInitialized() == 0 && !finalizes()) ::pause();
  }
  // Call it with the GIL, which during the exit only the thread that finalizes can have.
  static void note_thread() { finalizes() = Py_IsInitialized() == 0; }

 private:
  static bool& finalizes() {
    thread_local bool value = false;
    return value;
  }
};

template <class Call>
auto without_gil(const Call& call) {
  StopAtExit::note_thread();
  // Not nanobind's guard, whose destructor may not throw.
  struct Released {
    Released() = default;
    Released(const Released&) = delete;
    Released& operator=(const Released&) = delete;
    ~Released() noexcept(false) {
      StopAtExit::stop_if_exiting();
      const StopAtExit guard;
      PyEval_RestoreThread(state);
    }
    PyThreadState* state = PyEval_SaveThread();
  };
  const Released released;
  return call();
}

template <class Call>
auto with_gil(const Call& call) {
  StopAtExit::stop_if_exiting();
  const PyGILState_STATE state = [] {
    const StopAtExit guard;
    return PyGILState_Ensure();
  }();
  const std::unique_ptr<const PyGILState_STATE, void (*)(const PyGILState_STATE*)> held(
      &state, [](const PyGILState_STATE* earlier) { PyGILState_Release(*earlier); });
  const StopAtExit guard;
  return call();
}

// Calls Python code, which gives the GIL up now and then.
template <class... Arguments>
nanobind::object call_python(nanobind::handle function, Arguments&&... arguments) {
  StopAtExit::note_thread();
  const StopAtExit guard;
  return function(std::forward<Arguments>(arguments)...);
}

// A Python function that the library may copy and drop without the GIL.
using Callback = std::shared_ptr<nanobind::callable>;

inline Callback share(nanobind::callable function) {
  return {new nanobind::callable(std::move(function)), [](const nanobind::callable* owned) {
            // During the exit, this may be the one thread that must not be stopped.
            if (Py_IsInitialized() != 0) with_gil([&] { delete owned; });
          }};
}

}  // namespace weightcast::python
