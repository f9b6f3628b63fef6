"""The compiler: trace, simplify, lower, lay out, fuse, emit, link, run."""

from tinygraph.compiler.compiled import Compiled, compile
from tinygraph.compiler.explain import Explanation, Group

__all__ = ["Compiled", "Explanation", "Group", "compile"]
