"""What generated source can call. Only this package imports Numba."""

import math
from typing import Any

import numba
import numpy as np
from numba import types

from tinygraph.compiler.kernels import driver, products, scalars, special

TYPES = ["float32", "float64", *[f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)]]
NAMES = {
    "np": np,
    "math": math,
    "where": scalars.where,
    **{name: scalars.combiner(name) for name in ("add", "maximum", "minimum")},
    **{f"far_{name}": scalars.beyond_polynomial(name) for name in ("sin", "cos")},
    "drive": driver.drive,
    "work": driver.work,
    "dot_products": products.dot_products,
    "scaled_rows": products.scaled_rows,
    **{name: scalars.inlined(getattr(special, name)) for name in special.__all__},
    **{name: getattr(types, name) for name in [*TYPES, "boolean"]},
    **{f"{name}_at": scalars.pointer_to(getattr(types, name)) for name in TYPES},
}


def compile_kernel(source: str) -> Any:
    namespace: dict[str, Any] = {"__name__": __name__, **NAMES}
    exec(compile(source, "<tinygraph kernel>", "exec"), namespace)
    kernel = namespace["kernel"]
    others = [types.int64] * (kernel.__code__.co_argcount - 1)
    signature = types.void(types.CPointer(types.int64), *others)
    return numba.cfunc(signature, error_model="numpy")(kernel)
