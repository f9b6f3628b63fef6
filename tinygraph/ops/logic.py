"""Comparisons and masks, which have no gradient, and choosing by a mask."""

import operator

import numpy as np

from tinygraph.dispatch import implements
from tinygraph.op import Op
from tinygraph.ops.declare import ufunc

less = ufunc(np.less, symbol="<", scalar="{0} < {1}")
less_equal = ufunc(np.less_equal, symbol="≤", scalar="{0} <= {1}")
greater = ufunc(np.greater, symbol=">", scalar="{0} > {1}")
greater_equal = ufunc(np.greater_equal, symbol="≥", scalar="{0} >= {1}")
equal = ufunc(np.equal, symbol="=", scalar="{0} == {1}")
not_equal = ufunc(np.not_equal, symbol="≠", scalar="{0} != {1}")
bitwise_and = ufunc(np.bitwise_and, function=operator.and_, symbol="&", scalar="{0} & {1}")
bitwise_or = ufunc(np.bitwise_or, function=operator.or_, symbol="|", scalar="{0} | {1}")
bitwise_xor = ufunc(np.bitwise_xor, function=operator.xor, symbol="xor", scalar="{0} ^ {1}")
invert = ufunc(np.invert, symbol="~")
isnan = ufunc(np.isnan, scalar="{0} != {0}")
isfinite = ufunc(np.isfinite)

where = implements(np.where)(
    Op.elementwise(
        "where",
        np.where,
        None,
        lambda g, out, condition, x, y: np.where(condition, g, 0),
        lambda g, out, condition, x, y: np.where(condition, 0, g),
        scalar="where({0}, {1}, {2})",
    )
)
