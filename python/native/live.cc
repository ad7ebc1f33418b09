#include "live.h"

#include <nanobind/stl/map.h>

#include <bit>

#include "held.h"
#include "weightcast/live.h"

namespace weightcast::python {
namespace {

// By address, since DLPack takes longer for a tensor of a small model than comparing its bytes
// does.
std::span<const std::byte> span_at(std::uintptr_t address, std::size_t size) {
  return {std::bit_cast<const std::byte*>(address), size};
}

// One tensor's bytes, which last for as long as this does.
struct TensorBuffer {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> memory;
};

// Writable, since torch has no other kind of tensor. A write reaches no other process.
int export_buffer(PyObject* self, Py_buffer* view, int flags) {
  const auto bytes = nb::inst_ptr<TensorBuffer>(self)->bytes;
  return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(bytes.data()), std::ssize(bytes), 0,
                           flags);
}

void bind_tensors(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, std::bit_cast<void*>(&export_buffer)}, {}}};
  const nb::class_<TensorBuffer> buffer(module, "TensorBuffer", nb::type_slots(slots.data()));
  nb::class_<TensorWriter>(module, "TensorWriter")
      .def(
          "add",
          [](TensorWriter& self, std::string name, std::string dtype,
             std::vector<std::uint64_t> shape, const std::optional<std::string>& like) {
            self.add({std::move(name), std::move(dtype), std::move(shape)}, like);
          },
          nb::arg("name"), nb::arg("dtype"), nb::arg("shape"), nb::arg("like").none())
      .def("append",
           [](TensorWriter& self, std::uintptr_t address, std::size_t size) {
             without_gil([&] { self.append(span_at(address, size)); });
           })
      .def("borrow",
           [](TensorWriter& self, std::string name, std::string dtype,
              std::vector<std::uint64_t> shape, std::uintptr_t address, std::size_t size) {
             self.borrow(
                 {std::move(name), std::move(dtype), std::move(shape), span_at(address, size)});
           })
      .def("tie", &TensorWriter::tie);
  nb::class_<Update>(module, "Update")
      .def_ro("version", &Update::version)
      .def_ro("metadata", &Update::metadata)
      .def_ro("changed", &Update::changed)
      .def_ro("removed", &Update::removed)
      .def_ro("restarted", &Update::restarted)
      .def("names",
           [](const Update& self) {
             nb::list names;
             for (const Tensor& tensor : self.tensors) names.append(tensor.name);
             return names;
           })
      .def("tensor",
           [](const Update& self, std::size_t index) {
             const Tensor& tensor = self.tensors.at(index);
             return nb::make_tuple(tensor.dtype, tensor.shape,
                                   TensorBuffer{tensor.bytes, self.memory});
           })
      .def("save", [](const Update& self, const std::string& folder, const LiveOptions& options) {
        without_gil([&] { save(self, folder, options); });
      });
}

nb::object status_to_python(const PublisherStatus& status) {
  using nb::literals::operator""_a;
  const nb::object classes = nb::module_::import_("weightcast._live");
  nb::list subscribers;
  for (const SubscriberStatus& each : status.subscribers) {
    subscribers.append(call_python(
        classes.attr("SubscriberStatus"), "host"_a = each.host, "pid"_a = each.pid,
        "version"_a = each.version, "in_use"_a = each.in_use, "lag"_a = each.lag,
        "silent"_a = each.silent, "error"_a = each.error ? to_python(*each.error) : nb::none(),
        "wire_bytes_received"_a = each.wire_bytes_received,
        "wire_bytes_sent"_a = each.wire_bytes_sent));
  }
  return call_python(classes.attr("PublisherStatus"), "version"_a = status.version,
                     "bytes"_a = status.bytes, "wire_bytes_sent"_a = status.wire_bytes_sent,
                     "subscribers"_a = nb::tuple(subscribers));
}

void bind_publisher(nb::module_& module) {
  using Self = Held<Publisher>;
  using Number = std::optional<std::int64_t>;
  nb::class_<Self>(module, "Publisher")
      .def("__init__",
           [](Self* self, const LiveOptions& options) {
             new (self) Held(without_gil([&] { return Publisher(options); }), "publisher");
           })
      .def("port", [](const Self& self) { return self.peek().port(); })
      .def("status", [](const Self& self) { return status_to_python(self.peek().status()); })
      .def(
          "publish",
          [](Self& self, const nb::callable& write, Number version, const Metadata& metadata) {
            return self.use([&](Publisher& own) {
              return own.publish(tensor_source(write), version, metadata);
            });
          },
          nb::arg("write"), nb::arg("version").none(), nb::arg("metadata"))
      .def(
          "publish_files",
          [](Self& self, const std::string& folder, Number version, const Metadata& metadata) {
            return self.use(
                [&](Publisher& own) { return own.publish_files(folder, version, metadata); });
          },
          nb::arg("folder"), nb::arg("version").none(), nb::arg("metadata"))
      .def(
          "wait",
          [](Self& self, std::optional<int> subscribers, std::optional<Seconds> timeout) {
            self.use([&](Publisher& own) { own.wait(subscribers, timeout); });
          },
          nb::arg("subscribers").none(), nb::arg("timeout").none())
      .def("end",
           [](Self& self, Seconds linger) {
             if (self.is_open()) self.use([&](Publisher& own) { own.close(linger); });
           })
      .def("close", &Self::close);
}

void bind_subscriber(nb::module_& module) {
  using Self = Held<Subscriber>;
  nb::class_<Self>(module, "Subscriber")
      .def("__init__",
           [](Self* self, const std::string& address, const LiveOptions& options) {
             new (self)
                 Held(without_gil([&] { return Subscriber(address, options); }), "subscriber");
           })
      .def("publisher_state",
           [](const Self& self) { return std::string(to_string(self.peek().publisher_state())); })
      .def("has_new_publisher",
           [](Self& self) { return self.use(std::mem_fn(&Subscriber::has_new_publisher)); })
      .def(
          "next",
          [](Self& self, std::optional<Seconds> timeout) {
            return self.use([&](Subscriber& own) { return own.next(timeout); });
          },
          nb::arg("timeout").none())
      .def("close", &Self::close);
}

}  // namespace

void bind_live(nb::module_& module) {
  nb::class_<LiveOptions>(module, "LiveOptions")
      .def(nb::init<>())
      .def_rw("group", &LiveOptions::group)
      .def_rw("transfer", &LiveOptions::transfer)
      .def_rw("listen", &LiveOptions::listen);
  bind_tensors(module);
  bind_publisher(module);
  bind_subscriber(module);
}

TensorSource tensor_source(const nb::callable& write) {
  return [&write](TensorWriter& writer) {
    with_gil([&] { call_python(write, nb::cast(&writer, nb::rv_policy::reference)); });
  };
}

nb::object to_python(Update update) { return nb::cast(std::move(update)); }

}  // namespace weightcast::python
