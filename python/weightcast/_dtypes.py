"""The types of safetensors, and what torch and numpy call them."""

from __future__ import annotations

# The two agree on these names. numpy has those from BF16 on only through the package ml_dtypes.
NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    # torch's alone. One of its elements is two of safetensors', along the last dimension.
    "F4": "float4_e2m1fn_x2",
}
BY_NAME = {name: dtype for dtype, name in NAMES.items()}
