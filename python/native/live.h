// The binding of weightcast/live.h and weightcast/tensors.h.
#pragma once

#include "results.h"
#include "weightcast/tensors.h"

namespace weightcast::python {

void bind_live(nb::module_& module);

// `write` gets a TensorWriter, which it must not keep. It has to outlive the result.
TensorSource tensor_source(const nb::callable& write);
nb::object to_python(Update update);

}  // namespace weightcast::python
