// How the library's plain values cross into Python and back.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <string>

#include "weightcast/report.h"

namespace nanobind::detail {

// As Python treats file names, so that one that is not UTF-8 survives in both directions.
template <>
struct type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    object text = steal(PyOS_FSPath(source.ptr()));
    if (text.is_valid() && isinstance<str>(text))
      text = steal(PyUnicode_EncodeFSDefault(text.ptr()));
    if (!text.is_valid()) {
      PyErr_Clear();
      return false;
    }
    const auto raw = borrow<bytes>(text);
    value.assign(raw.c_str(), raw.size());
    return true;
  }

  static handle from_cpp(std::string_view text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeFSDefaultAndSize(text.data(), static_cast<Py_ssize_t>(text.size()));
  }
};

template <>
struct type_caster<weightcast::Seconds> {
  NB_TYPE_CASTER(weightcast::Seconds, const_name("float"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    double count = 0;
    if (!try_cast(source, count)) return false;
    value = weightcast::Seconds(count);
    return true;
  }

  static handle from_cpp(weightcast::Seconds seconds, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyFloat_FromDouble(seconds.count());
  }
};

}  // namespace nanobind::detail
