"""The operations, one file a family. Importing them teaches NumPy to record on Tensors."""

from tinygraph.ops import (  # noqa: F401
    activations,
    einsum,
    elementwise,
    indexing,
    joining,
    linalg,
    logic,
    maths,
    ordering,
    products,
    queries,
    rearrange,
    reductions,
    scans,
    shape,
    softmax,
    solvers,
    special,
    statistics,
)
