"""Newton's method for smooth losses, with a Hessian only as good as it pays to make it.

Gradients always come from all rows. Between Hessians, L-BFGS corrects the latest one. A new one is
bought when steps have cost as much as it would, so small problems take plain Newton steps, tall
ones sample their Hessian, and wide ones get by on its diagonal.
"""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from tinygraph.models.solvers import curvature
from tinygraph.models.solvers.cost import Cost
from tinygraph.models.solvers.curvature import Curvature, Prices
from tinygraph.models.solvers.line_search import Trial, search
from tinygraph.models.solvers.progress import Progress, Stop

CHEAP = 2e-3  # seconds that are always worth spending on a better Hessian
MEMORY = 20  # steps that L-BFGS remembers


def minimise(
    cost: Cost,
    theta: np.ndarray,
    progress: Progress,
    tol: float,
    hessian: Curvature | None = None,
    always_exact: bool = False,
    patience: float = np.inf,
) -> bool:
    """Descend from `theta`, and say whether the optimum was reached to a relative `tol`."""
    one_pass = Prices(cost).one_pass
    value, gradient = cost(theta)
    if not np.isfinite(gradient).all():
        cost.rows.check_finite()
    if not np.isfinite(value + gradient.sum()):
        raise ValueError(
            "the loss or its gradient is not finite at the start: check y and the loss"
        )
    if not progress.curve:
        progress.step(theta, value)
    first, spent, bought_at = value, 0.0, 0.0
    memory: deque[tuple[Any, Any, float]] = deque(maxlen=MEMORY)

    def probe(length: float) -> Trial:
        nonlocal spent
        spent += one_pass
        value, gradient = cost(theta + length * direction)
        return Trial(length, value, np.vdot(gradient, direction), gradient)

    while len(progress.curve) <= patience:
        is_fresh = hessian is None
        if hessian is None:
            budget, bought_at = max(CHEAP, 3 * one_pass, spent), spent
            if always_exact:
                hessian = curvature.exact(cost, theta)
            else:
                hessian = curvature.estimate(cost, theta, budget)
            if hessian.share:
                memory.clear()
        direction = -_corrected(hessian, memory, gradient)
        gain = -np.vdot(gradient, direction) / 2  # what the step should take off the cost
        scale = max(abs(value), 1e-12 * (first - value))
        is_exact = is_fresh and hessian.share == 1
        is_close = gain <= tol * scale
        if is_close and not is_exact:
            if hessian.share == 1 and hessian.price <= CHEAP:
                hessian = None
                continue
            if _is_surely_close(cost, hessian, gradient, gain, tol * scale):
                return True
        trial = (
            search(probe, Trial(0, value, -2 * gain), 0.25 if is_exact else 0.7) if gain else None
        )
        if trial is None or (trial.value >= value and not is_close):
            if is_fresh:
                return bool(gain <= max(1e3 * tol * scale, 1e-15 * (first - value)))
            hessian = None
            memory.clear()
            continue

        step, change = trial.length * direction, trial.extra - gradient
        if (bend := np.vdot(step, change)) > 0:
            memory.append((step, change, bend))
        theta, fall, value, gradient = theta + step, value - trial.value, trial.value, trial.extra
        progress.step(theta, value)
        if is_close and is_exact and fall <= 10 * tol * scale:
            return True
        left = -np.vdot(gradient, hessian.solve(gradient)) / -2 if hessian.share else gain
        is_fast = left < 0.02 * gain and hessian.price > 4 * one_pass
        if spent - bought_at >= _worth_waiting(hessian, bought_at) and not is_fast:
            hessian = None
    return False


def warm_start(cost: Cost, theta: np.ndarray) -> tuple[np.ndarray, Curvature | None]:
    """For tall data, the optimum and the Hessian of a sample. They only speed the way."""
    n, prices = cost.rows.shape[0], Prices(cost)
    size = min(max(4000, 100 * theta.size), n // 16, 2**22 * n // max(cost.rows.entries, 1))
    if size < max(2000, 20 * len(theta)) or prices.one_pass < CHEAP / 2:
        return theta, None
    rows = cost.rows.sample(size / n)
    rows.check_finite()
    total = rows.weight.sum()
    strength = cost.strength * np.sqrt(total / cost.total)  # a sample overfits, so hold it back
    sample, progress = replace(cost, rows=rows, total=total, strength=strength), Progress(30)
    try:
        if not minimise(sample, theta, progress, 1e-3) or progress.curve[-1] == 0:
            return theta, None
    except Stop:
        return theta, None
    sample = replace(sample, strength=cost.strength * total / cost.total)
    hessian = curvature.estimate(sample, progress.latest, 3 * prices.one_pass)
    share = hessian.share * size / n
    return progress.latest, Curvature(hessian.solve, 5 * prices.one_pass, share)


def _worth_waiting(hessian: Curvature, spent_before: float) -> float:
    if hessian.share == 1:
        return 0 if hessian.price <= CHEAP else hessian.price / 2
    return max(hessian.price, spent_before / 2)


def _is_surely_close(
    cost: Cost, hessian: Curvature, gradient: np.ndarray, gain: float, allowed: float
) -> bool:
    """A rough Hessian may hide most of what is left to gain, so leave room for its error."""
    # All rows are at least as curved as those sampled, and the cost at least as much as its ridge.
    at_most = gain / max(hessian.share, 1e-6)
    if cost.is_penalised and not hessian.share:
        at_most = min(at_most, np.vdot(gradient, gradient) / (2 * cost.ridge[:-1].min()))
    return bool(at_most <= 1e3 * allowed)


def _corrected(hessian: Curvature, memory: Any, gradient: np.ndarray) -> np.ndarray:
    """L-BFGS's two loops, around a Hessian in place of the usual multiple of the identity."""
    shares = []
    for step, change, bend in reversed(memory):
        shares.append(np.vdot(step, gradient) / bend)
        gradient = gradient - shares[-1] * change
    result = hessian.solve(gradient)
    if memory and not hessian.share:
        _, change, bend = memory[-1]
        result *= bend / np.vdot(change, hessian.solve(change))
    for (step, change, bend), share in zip(memory, reversed(shares), strict=True):
        result += (share - np.vdot(change, result) / bend) * step
    return result
