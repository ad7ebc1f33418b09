// The library's results as the Python classes of weightcast/_results.py. All need the GIL.
#pragma once

#include "casters.h"
#include "weightcast/report.h"

namespace weightcast::python {

namespace nb = nanobind;

nb::object to_python(const Error& error);
nb::object to_python(const Progress& progress);
nb::object to_python(const Report& report);

}  // namespace weightcast::python
