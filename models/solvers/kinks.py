"""The method of multipliers, for convex losses with kinks.

Each row has a multiplier, its share of the dual solution. Newton's method minimises the loss's
smooth envelope about the multipliers; they then move to the envelope's slopes, and the envelope
narrows. Only rows near a kink have curvature, so Hessians are cheap. The duality gap ends it.
"""

from typing import Any, NamedTuple

import numpy as np

from tinygraph.models.rows import Block
from tinygraph.models.solvers import linear_systems as systems
from tinygraph.models.solvers.cost import Cost, column_sums, pulled_back, scores
from tinygraph.models.solvers.derivatives import Loss
from tinygraph.models.solvers.envelope import Convex, as_corner, tangent
from tinygraph.models.solvers.line_search import Trial, search
from tinygraph.models.solvers.progress import Progress

NARROWING = 0.25


class State(NamedTuple):
    """What is known of each row of a block. It never leaves the block's machine."""

    envelope: Any
    z: np.ndarray
    multiplier: np.ndarray


class Ray(NamedTuple):
    """The rows along a search direction. Those whose slope cannot change are added up at once."""

    change: np.ndarray  # of every row's score
    envelope: Any
    v: np.ndarray
    weighted: np.ndarray


def minimise(cost: Cost, theta: np.ndarray, progress: Progress, tol: float) -> bool:
    rows = cost.rows
    centre, spread = cost.moments
    state = rows.map(_start, cost.loss, theta)
    excess, steepness = rows.sum(_sizes, state)
    width = widest = excess / steepness if excess > 0 and steepness > 0 else 1.0
    reach = width * np.sqrt(steepness / cost.total)  # how far scores are likely to move
    first, best, idle_rounds, inner = None, np.inf, 0, 0

    while idle_rounds < 12:
        *sums, slack = rows.sum(_measure, state, width)
        value, gradient = cost.from_sums(theta, *sums)
        if first is None or inner:
            first = value if first is None else first
            progress.step(theta, value)
        slack /= cost.total
        # The duality gap: what the multipliers leave unexplained of the loss, and of `w`.
        by_w = abs(gradient[:-1] - centre * gradient[-1])
        unbalanced = np.fmin(by_w**2 / (2 * cost.ridge[:-1]), by_w * reach / np.sqrt(spread))
        gap = slack + np.nansum(unbalanced) + abs(gradient[-1]) * reach
        scale = max(abs(value), 1e-6 * abs(first))
        if gap <= tol * scale:
            return True

        direction = -_newton_step(cost, state, width, gradient)
        gain = -np.vdot(gradient, direction) / 2
        trial = None
        if gain > (0.01 * slack if slack > tol * scale / 2 else 1e-12 * tol * scale) and inner < 50:
            ray = rows.map(_ray, state, width, direction)
            trial = _search(cost, ray, width, theta, direction, -2 * gain)
        if trial:
            theta, inner = theta + trial.length * direction, inner + 1
            state = state.map(_advance, ray, trial.length)
            continue
        state = state.map(_update, width)
        if slack > tol * scale / 2:
            width = max(width * NARROWING, 1e-9 * widest)
        best, idle_rounds, inner = min(best, gap), 0 if gap < 0.9 * best else idle_rounds + 1, 0
    return bool(gap <= 1e3 * tol * scale)


def _start(block: Block, loss: Loss, theta: np.ndarray) -> State:
    z = scores(block.X, theta[:-1], theta[-1])
    return State(as_corner(loss, block.y) or Convex(loss, block.y), z, np.zeros(len(z)))


def _sizes(block: Block, state: State) -> tuple[float, float]:
    """Sums of how far rows are from their least loss, and of their squared slopes."""
    envelope = state.envelope
    if isinstance(envelope, Convex):
        _, value, slope = tangent(envelope.function, state.z, block.y)
        return block.weight @ abs(value), block.weight @ slope**2
    steepest = np.maximum(-envelope.left, envelope.right)
    return block.weight @ (abs(state.z - envelope.at) * steepest), block.weight @ steepest**2


def _measure(block: Block, state: State, width: float) -> tuple[Any, ...]:
    v = state.z + width * state.multiplier
    slope = state.envelope.slope(v, width)
    loss, touch = state.envelope.loss(state.z), v - width * slope
    slack = loss - state.envelope.loss(touch) - slope * (state.z - touch)
    return block.weight @ loss, *pulled_back(block.X, block.weight * slope), block.weight @ slack


def _curved(block: Block, state: State, width: float) -> tuple[Any, np.ndarray]:
    v = state.z + width * state.multiplier
    h = state.envelope.curvature(v, state.envelope.slope(v, width), width)
    at = np.flatnonzero(h)
    return block.X[at], h[at] * block.weight[at]


def _newton_step(cost: Cost, state: Any, width: float, gradient: np.ndarray) -> np.ndarray:
    rows = cost.rows
    if systems.fits_square(cost, len(gradient)):
        sums = rows.sum(lambda *args: systems.Gram.of(*_curved(*args)), state, width).total()
        sums[-1, -1] = sums[-1, -1] or cost.total / rows.shape[0] / width  # as if one row bent
        return systems.cholesky(cost, systems.with_ridge(cost, sums))(gradient)
    h = rows.map(_curved, state, width)
    rough = systems.diagonal(cost, *rows.sum(lambda block, curved: column_sums(*curved), h))

    def times(v: np.ndarray) -> np.ndarray:
        return cost.joined(*rows.sum(_times, h, v)) + cost.ridge_times(v)

    return systems.conjugate_gradients(times, rough, gradient, 1e-2)


def _times(block: Block, curved: tuple[Any, np.ndarray], v: np.ndarray) -> tuple[Any, Any]:
    X, h = curved
    return pulled_back(X, h * scores(X, v[:-1], v[-1]))


def _ray(block: Block, state: State, width: float, direction: np.ndarray) -> Ray:
    change = scores(block.X, direction[:-1], direction[-1])
    return Ray(change, state.envelope, state.z + width * state.multiplier, block.weight * change)


def _along(ray: Ray, width: float, length: float) -> float:
    return ray.weighted @ ray.envelope.slope(ray.v + length * ray.change, width)


def _search(cost: Cost, ray: Any, width: float, theta: Any, direction: Any, slope: float) -> Any:
    shrink = cost.ridge_times(direction)
    offset, rate = theta @ shrink, direction @ shrink

    def probe(length: float) -> Trial:
        rows = ray.sum(_along, width, length) / cost.total
        return Trial(length, 0.0, rows + offset + length * rate)

    return search(probe, Trial(0, 0.0, slope), flat=0.05)


def _advance(state: State, ray: Ray, length: float) -> State:
    return state._replace(z=state.z + length * ray.change)


def _update(state: State, width: float) -> State:
    return state._replace(
        multiplier=state.envelope.slope(state.z + width * state.multiplier, width)
    )
