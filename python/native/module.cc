// weightcast._native: the public C++ interface, name for name. _native.pyi declares it.
//
// Every call that blocks releases the GIL. Callbacks run on the calling thread and take it again.
#include <sys/syscall.h>
#include <unistd.h>

#include "gil.h"
#include "held.h"
#include "live.h"
#include "results.h"
#include "weightcast/weightcast.h"

namespace weightcast::python {
namespace {

// Python runs signal handlers on the main thread only, and only when asked.
void raise_pending_signals() {
  if (::syscall(SYS_gettid) != ::getpid()) return;  // glibc 2.28 has no gettid()
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void bind_group_options(nb::module_& module) {
  const nb::class_<PortRange> opaque(module, "PortRange");
  nb::class_<GroupOptions>(module, "GroupOptions")
      .def("__init__",
           [](GroupOptions* self) { new (self) GroupOptions{.on_wait = raise_pending_signals}; })
      .def_rw("rank", &GroupOptions::rank)
      .def_rw("world_size", &GroupOptions::world_size)
      .def_rw("coordinator", &GroupOptions::coordinator)
      .def_rw("name", &GroupOptions::name)
      .def("set_send_invitation",
           [](GroupOptions& self, nb::callable function) {
             self.send_invitation = [send = share(std::move(function))](const std::string& text) {
               with_gil([&] { call_python(*send, text); });
             };
           })
      .def("set_receive_invitation",
           [](GroupOptions& self, nb::callable function) {
             self.receive_invitation = [receive = share(std::move(function))] {
               return with_gil([&] { return nb::cast<std::string>(call_python(*receive)); });
             };
           })
      .def_rw("keeps_copy", &GroupOptions::keeps_copy)
      .def_rw("hosts", &GroupOptions::hosts)
      .def_rw("rsh", &GroupOptions::rsh)
      .def_rw("local", &GroupOptions::local)
      .def_rw("program", &GroupOptions::program)
      .def_rw("alone", &GroupOptions::alone)
      .def_rw("locality", &GroupOptions::locality)
      .def("add_host_file", add_host_file)
      .def_rw("or_alone", &GroupOptions::or_alone)
      .def_rw("token", &GroupOptions::token)
      .def_rw("token_file", &GroupOptions::token_file)
      .def_rw("no_auth", &GroupOptions::no_auth)
      .def_rw("tls", &GroupOptions::tls)
      .def_rw("interfaces", &GroupOptions::interfaces)
      .def_rw("port_range", &GroupOptions::port_range)
      .def_rw("status_address", &GroupOptions::status_address)
      .def_rw("min_members", &GroupOptions::min_members)
      .def_rw("peer_timeout", &GroupOptions::peer_timeout)
      .def_rw("join_timeout", &GroupOptions::join_timeout)
      .def("set_on_log", [](GroupOptions& self, nb::callable function) {
        self.on_log = [on_log = share(std::move(function))](LogLevel level, std::string_view text) {
          with_gil([&] { call_python(*on_log, level == LogLevel::warning, std::string(text)); });
        };
      });
}

void bind_transfer(nb::module_& module) {
  nb::enum_<Operation>(module, "Operation")
      .value("broadcast", Operation::broadcast)
      .value("all_gather", Operation::all_gather)
      .value("gather", Operation::gather)
      .value("pull", Operation::pull);
  nb::enum_<OnConflict>(module, "OnConflict")
      .value("error", OnConflict::error)
      .value("first", OnConflict::first);
  nb::enum_<Transport>(module, "Transport")
      .value("auto", Transport::automatic)
      .value("tcp", Transport::tcp)
      .value("rdma", Transport::rdma)
      .value("nccl", Transport::nccl);
  nb::enum_<Compression>(module, "Compression")
      .value("auto", Compression::automatic)
      .value("always", Compression::always)
      .value("never", Compression::never);
  nb::enum_<DirectIo>(module, "DirectIo")
      .value("auto", DirectIo::automatic)
      .value("always", DirectIo::always)
      .value("never", DirectIo::never);
  nb::enum_<BenchMode>(module, "BenchMode")
      .value("sender", BenchMode::sender)
      .value("receiver", BenchMode::receiver)
      .value("memory", BenchMode::memory);
  nb::class_<Cancellation>(module, "Cancellation", "Stops a call from another thread.")
      .def(nb::init<>())
      .def("cancel", &Cancellation::cancel, "Stops the call on every member.")
      .def("is_requested",
           [](const Cancellation& self) { return self.request() != Cancellation::Request::none; })
      .def("leave", &Cancellation::leave, "Takes this member out of its group. The others go on.");
  nb::class_<TransferOptions>(module, "TransferOptions")
      .def_rw("root", &TransferOptions::root)
      .def_rw("include", &TransferOptions::include)
      .def_rw("exclude", &TransferOptions::exclude)
      .def_rw("dry_run", &TransferOptions::dry_run)
      .def_rw("delete_extra", &TransferOptions::delete_extra)
      .def_rw("on_conflict", &TransferOptions::on_conflict)
      .def_rw("hf_cache", &TransferOptions::hf_cache)
      .def_rw("require_all", &TransferOptions::require_all)
      .def_rw("call_id", &TransferOptions::call_id)
      .def_rw("via", &TransferOptions::via)
      .def_rw("request_payer", &TransferOptions::request_payer)
      .def_rw("reuse", &TransferOptions::reuse)
      .def_rw("link", &TransferOptions::link)
      .def_rw("keep", &TransferOptions::keep)
      .def_rw("transport", &TransferOptions::transport)
      .def_rw("rdma_devices", &TransferOptions::rdma_devices)
      .def_rw("gpu", &TransferOptions::gpu)
      .def_rw("chunk_size", &TransferOptions::chunk_size)
      .def_rw("buffers", &TransferOptions::buffers)
      .def_rw("streams", &TransferOptions::streams)
      .def_rw("bench_mode", &TransferOptions::bench_mode)
      .def_rw("trace", &TransferOptions::trace)
      .def_rw("compress", &TransferOptions::compress)
      .def_rw("direct_io", &TransferOptions::direct_io)
      .def_rw("limit_rate", &TransferOptions::limit_rate)
      .def_rw("sync", &TransferOptions::sync)
      .def_rw("timeout", &TransferOptions::timeout)
      .def_rw("cancellation", &TransferOptions::cancellation)
      .def("set_on_progress", [](TransferOptions& self, nb::callable function) {
        self.on_progress = [on_progress = share(std::move(function))](const Progress& progress) {
          with_gil([&] { call_python(*on_progress, to_python(progress)); });
        };
      });
  nb::class_<Transfer>(module, "Transfer")
      .def(nb::init<>())
      .def_rw("operation", &Transfer::operation)
      .def_rw("source", &Transfer::source)
      .def_rw("destination", &Transfer::destination)
      .def_rw("replicas", &Transfer::replicas)
      .def_rw("options", &Transfer::options);
}

void bind_calls(nb::module_& module) {
  module.def("run_transfer", [](const GroupOptions& options, const Transfer& transfer) {
    return to_python(without_gil([&] { return run_transfer(options, transfer); }));
  });
  nb::class_<Held<Group>>(module, "Group")
      .def("__init__",
           [](Held<Group>* self, const GroupOptions& options) {
             new (self) Held(without_gil([&] { return Group::form(options); }));
           })
      .def("rank", [](Held<Group>& self) { return self.use(std::mem_fn(&Group::rank)); })
      .def("size", [](Held<Group>& self) { return self.use(std::mem_fn(&Group::size)); })
      .def("is_intact", [](Held<Group>& self) { return self.use(std::mem_fn(&Group::is_intact)); })
      .def("run",
           [](Held<Group>& self, const Transfer& transfer) {
             return to_python(self.use([&](Group& group) { return group.run(transfer); }));
           })
      .def("broadcast_tensors",
           [](Held<Group>& self, const nb::callable& write, const TransferOptions& options) {
             TensorBroadcast result = self.use([&](Group& group) {
               return group.broadcast_tensors(tensor_source(write), options);
             });
             return nb::make_tuple(
                 to_python(result.report),
                 result.update ? to_python(std::move(*result.update)) : nb::none());
           })
      .def("close", &Held<Group>::close);
  nb::class_<Held<FirstRank>>(module, "FirstRank")
      .def("__init__",
           [](Held<FirstRank>* self, const GroupOptions& options, bool whole_job) {
             const auto scope = whole_job ? FirstRank::Scope::job : FirstRank::Scope::node;
             new (self) Held(without_gil([&] { return FirstRank::enter(options, scope); }));
           })
      .def("is_first",
           [](Held<FirstRank>& self) { return self.use(std::mem_fn(&FirstRank::is_first)); })
      .def("leave", [](Held<FirstRank>& self) { self.use([](FirstRank& turn) { turn.leave(); }); })
      .def("fail", [](Held<FirstRank>& self, const std::string& why) {
        self.use([&](FirstRank& turn) { turn.fail(why); });
      });
}

void bind_text(nb::module_& module) {
  module.attr("VERSION") = std::string(version());
  module.attr("ALONE_VARIABLE") = kAloneVariable;
  module.attr("WAIT_BEFORE_GOING_ALONE") = kWaitBeforeGoingAlone.count();
  module.def("parse_size", [](const std::string& text) { return parse_size(text); });
  module.def("parse_rate", [](const std::string& text) { return parse_rate(text); });
  module.def("parse_port_range", [](const std::string& text) { return parse_port_range(text); });
  module.def("parse_host_list", [](const std::string& text) { return parse_host_list(text); });
  module.def("printable", [](const std::string& text) { return printable(text); });
}

void raise_failure(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Failure& failure) {
    const nb::object error = to_python(failure.error());
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

}  // namespace
}  // namespace weightcast::python

NB_MODULE(_native, module) {  // NOLINT: the macro's own expansion
  namespace python = weightcast::python;
  // A group that is still open at exit is no fault.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::raise_failure);
  python::bind_group_options(module);
  python::bind_transfer(module);
  python::bind_calls(module);
  python::bind_live(module);
  python::bind_text(module);
}
