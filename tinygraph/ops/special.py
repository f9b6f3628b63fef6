"""SciPy's special functions, which answer to `scipy.special.erf(t)` and the like."""

import math
from importlib import import_module
from typing import Any

import numpy as np

from tinygraph.dispatch import implements
from tinygraph.op import Op, Rule
from tinygraph.ops.activations import softplus
from tinygraph.ops.elementwise import as_float
from tinygraph.tensor import Tensor

ROOT_PI, ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _special(name: str, rule: Rule, scalar: str | None = None) -> Op:
    def function(x: Any) -> Any:
        return getattr(import_module("scipy.special"), name)(x)

    return implements(name)(Op.elementwise(name, function, rule, scalar=scalar))


def _polygamma(x: Any, n: int) -> Any:
    x = np.asarray(as_float(x))
    return import_module("scipy.special").polygamma(n, x).astype(x.dtype)[()]


polygamma: Op = Op.elementwise(
    "polygamma", _polygamma, lambda g, out, x, n: g * polygamma(x, n=n + 1)
)
digamma = _special("psi", lambda g, out, x: g * polygamma(x, n=1))
gammaln = _special("gammaln", lambda g, out, x: g * digamma(x), "math.lgamma({0})")
gamma = _special("gamma", lambda g, out, x: g * out * digamma(x))
erf = _special("erf", lambda g, out, x: g * (2 / ROOT_PI) * np.exp(-x * x), "math.erf({0})")
erfc = _special("erfc", lambda g, out, x: g * (-2 / ROOT_PI) * np.exp(-x * x), "math.erfc({0})")
erfcx = _special("erfcx", lambda g, out, x: g * (2 * x * out - 2 / ROOT_PI))
logit = _special("logit", lambda g, out, p: g / (p * (1 - p)))
log_ndtr = _special("log_ndtr", lambda g, out, x: g * (ROOT_2 / ROOT_PI) / erfcx(-x / ROOT_2))


@implements("xlogy")
def xlogy(x: Any, y: Any) -> Any:
    if isinstance(y, Tensor) and y._logit:  # its log is finite, though it may round to 0
        return x * np.log(y)
    return x * np.log(np.where(np.equal(x, 0) & (np.less_equal(y, 0) | np.isposinf(y)), 1, y))


@implements("xlog1py")
def xlog1py(x: Any, y: Any) -> Any:
    if getattr(y, "_negated", None):
        return x * np.log1p(y)
    return x * np.log1p(np.where(np.equal(x, 0) & (np.less_equal(y, -1) | np.isposinf(y)), 0, y))


implements("log_expit")(lambda x: -softplus(-x))
implements("ndtr")(lambda x: erfc(-x / ROOT_2) / 2)
implements("betaln")(lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b))
