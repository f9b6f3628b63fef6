"""A row loss's derivatives by its scores, from its graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import tinygraph as tg

Loss = Callable[[Any, Any], Any]

# Their graphs are the same for all values and sizes, so one recording serves every fit.
FIXED = (tg.losses.logistic, tg.losses.squared_error, tg.losses.squared_hinge)


def loss_and_slope(loss: Loss, z: Any, y: Any, weight: Any) -> tuple[Any, Any]:
    """Each row's loss, and the derivative of the weighted loss by the row's scores."""
    if loss in FIXED and type(z) is np.ndarray:
        return _replay(loss, 2)(z, y, weight, 1.0)
    values, pull_back = tg.vjp(lambda z: loss(z, y), z)
    return values, pull_back(weight)[0]


def with_curvature(loss: Loss, z: Any, y: Any, weight: Any) -> tuple[Any, Any, Callable[..., Any]]:
    """`loss_and_slope`, and a function that multiplies a change of scores by each row's Hessian."""
    slope, pull_back, values = tg.vjp(
        lambda z: loss_and_slope(loss, z, y, weight)[::-1], z, has_aux=True
    )
    return values, slope, lambda change: pull_back(change)[0]


def up_to_second(loss: Loss, z: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Any:
    """For one score a row: the loss, and the first two derivatives of the weighted loss."""
    if loss in FIXED:
        return _replay(loss, 3)(z, y, weight, 1.0)
    values, slope, times = with_curvature(loss, z, y, weight)
    return values, slope, times(np.ones(len(z)))


@functools.cache
def _replay(loss: Loss, count: int) -> Callable[..., Any]:
    """The first `count` results of `up_to_second`, as a list of NumPy calls.

    On a few rows, recording a graph takes several times as long as its arithmetic.
    """
    inputs, outputs = [], []

    def record(z: Any, y: Any, weight: Any, one: Any) -> Any:
        values, slope, times = with_curvature(loss, z, y, weight)
        inputs.extend([z, y, weight, one])
        outputs.extend([values, slope, times(one)][:count])
        return values

    tg.vjp(record, 0.5, 1.0, 1.0, 1.0)
    start: list[Any] = [None] * len(inputs)
    slots, calls = {x: i for i, x in enumerate(inputs)}, []

    def slot(x: Any) -> int:
        if not isinstance(x, tg.Tensor) or (x not in slots and x.node is None):
            start.append(x.item() if isinstance(x, tg.Tensor) else x)
            return len(start) - 1
        if x not in slots and x.node:
            sources = [slot(source) for source in x.node.inputs]
            slots[x] = slot(None)
            calls.append(
                (slots[x], functools.partial(x.node.op.function, **x.node.params), sources)
            )
        return slots[x]

    results = [slot(x) for x in outputs]

    def run(*arguments: Any) -> Any:
        values = [*arguments, *start[len(arguments) :]]
        for target, function, sources in calls:
            values[target] = function(*[values[i] for i in sources])
        return [values[i] for i in results]

    return run
