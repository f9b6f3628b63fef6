"""The operations, one file a family. Importing them teaches NumPy to record on Tensors."""

from tinygraph.ops import activations, elementwise, indexing, linalg, logic, reductions, shape

__all__ = ["activations", "elementwise", "indexing", "linalg", "logic", "reductions", "shape"]
