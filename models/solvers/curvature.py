"""The best picture of a smooth cost's Hessian that a given amount of time can buy."""

from typing import Any, NamedTuple

import numpy as np

from tinygraph.models.rows import Block
from tinygraph.models.solvers import linear_systems as systems
from tinygraph.models.solvers.cost import Cost, Loss, column_sums, curvatures, pulled_back, scores
from tinygraph.models.solvers.linear_systems import Solve, gram


class Curvature(NamedTuple):
    solve: Solve
    price: float  # in the seconds of `Prices`
    share: float = 0.0  # of the rows in a whole Hessian: 1 if it is exact, 0 if it is not whole


class Prices:
    """Rough seconds for each kind of work. Only their ratios matter, and no clock is read."""

    def __init__(self, cost: Cost) -> None:
        (n, d), entries = cost.rows.shape, cost.rows.entries
        k = int(np.prod(cost.outputs))
        if cost.rows.is_sparse:
            products, one_gram = 1.5e-9 * entries * k, 4e-9 * entries * (entries / n + 4)
        else:
            products, one_gram = 1e-10 * n * d * (k + 2), 1.2e-11 * n * d * (d + 80)
        self.one_pass = cost.rows.latency + products + 1e-8 * n * k
        self.diagonal = self.one_pass * (2 + k / 2)
        # Each is the part that every row adds to, and the factorisation.
        self.by_score = k * one_gram, k * 1e-11 * d**3
        self.whole = k * k * one_gram, 1e-11 * (k * d) ** 3


def estimate(cost: Cost, theta: np.ndarray, budget: float) -> Curvature:
    """The whole Hessian, else one for each score, else a diagonal; from a sample if need be."""
    prices, (n, d) = Prices(cost), cost.rows.shape
    args = cost.loss, theta[:-1], theta[-1]

    def affordable(size: int, rows: float, factorisation: float) -> tuple[float, float]:
        share = min(1.0, (budget - factorisation) / rows)
        if not systems.fits_square(cost, size) or share < min(0.5, 8 * len(theta) / n):
            return 0.0, 0.0
        share = 1.0 if share >= 0.5 else share
        return share, prices.diagonal + share * rows + factorisation

    share, price = affordable(theta.size, *prices.whole)
    if share:
        hessian = systems.with_ridge(cost, cost.rows.sum(_whole, *args, share))
        cost.refuse_overflow(hessian)
        return Curvature(_level(systems.cholesky(cost, hessian)), price, share)
    share, price = affordable(d + 1, *prices.by_score) if cost.outputs else (0.0, 0.0)
    if share:
        grams = cost.rows.sum(_by_score, *args, share)
        solves = [systems.cholesky(cost, systems.with_ridge(cost, sums)) for sums in grams]

        def solve(g: np.ndarray) -> np.ndarray:
            return np.column_stack([one(column) for one, column in zip(solves, g.T, strict=True)])

        return Curvature(_level(solve), price)
    sums = cost.rows.sum(_columns, *args)
    cost.refuse_overflow(sums[1])
    return Curvature(_level(systems.diagonal(cost, *sums)), prices.diagonal)


def exact(cost: Cost, theta: np.ndarray, precision: float = 1e-3) -> Curvature:
    """Newton's own step: by factorisation, or from Hessian-vector products if that is too wide."""
    rough = estimate(cost, theta, np.inf)
    if rough.share == 1:
        return rough

    def times(v: np.ndarray) -> np.ndarray:
        return cost.joined(*cost.rows.sum(_times, cost.loss, theta, v)) + cost.ridge_times(v)

    return Curvature(lambda g: systems.conjugate_gradients(times, rough.solve, g, precision), 0, 1)


def _level(solve: Solve) -> Solve:
    """Softmax ignores a shift of all its scores, so steps keep their sum at 0."""

    def levelled(g: np.ndarray) -> np.ndarray:
        if g.ndim == 1:
            return solve(g)
        step = solve(g - g.mean(axis=1, keepdims=True))
        return step - step.mean(axis=1, keepdims=True)

    return levelled


def _row_hessians(block: Block, loss: Loss, w: Any, b: Any) -> Any:
    """For each score in turn, that column of every row's Hessian."""
    z = scores(block.X, w, b)
    times = curvatures(loss, z, block.y, block.weight)
    for score in range(np.size(b)):
        unit = np.zeros_like(z)
        unit.reshape(len(z), np.size(b))[:, score] = 1
        yield times(unit).reshape(len(z), np.size(b))


def _own_curvatures(block: Block, *args: Any) -> np.ndarray:
    """The curvature along each score. Where a loss bends the wrong way, it counts as straight."""
    h = np.array([column[:, i].copy() for i, column in enumerate(_row_hessians(block, *args))])
    return np.where((h > 0) & (h < np.inf), h, 0)


def _thinned(h: np.ndarray, share: float) -> np.ndarray:
    """Factors that keep about `share` of the rows, the most curved first, and the expected sum."""
    if share == 1 or not h.any():
        return (h > 1e-14 * h.max(initial=0)).astype(float)
    chance = np.minimum(1, h * (share / h.mean()))
    kept = np.random.default_rng(len(h)).random(len(h)) < chance
    return np.divide(1, chance, out=np.zeros(len(h)), where=kept)


def _columns(block: Block, loss: Loss, w: Any, b: Any) -> tuple[Any, ...]:
    h = _own_curvatures(block, loss, w, b)
    return column_sums(block.X, h.T if w.ndim == 2 else h[0])


def _by_score(block: Block, loss: Loss, w: Any, b: Any, share: float) -> tuple[np.ndarray, ...]:
    own = _own_curvatures(block, loss, w, b)
    return tuple(gram(block.X, h if share == 1 else h * _thinned(h, share)) for h in own)


def _whole(block: Block, loss: Loss, w: Any, b: Any, share: float) -> np.ndarray:
    if w.ndim == 1:
        return _by_score(block, loss, w, b, share)[0]
    k, size = len(b), len(w) + 1
    if share < 1:
        factors = _thinned(_own_curvatures(block, loss, w, b).sum(axis=0), share)
        block = Block(*(part[factors > 0] for part in (block.X, block.y, block.weight * factors)))
    hessian = np.zeros((size, k, size, k))
    for i, column in enumerate(_row_hessians(block, loss, w, b)):
        # In softmax's Hessian the other entries are negative, and each row adds up to 0.
        for j in range(i):
            shared = gram(block.X, np.maximum(-column[:, j], 0))
            hessian[:, i, :, j] = hessian[:, j, :, i] = -shared
            hessian[:, i, :, i] += shared
            hessian[:, j, :, j] += shared
    return hessian.reshape(size * k, size * k)


def _times(block: Block, loss: Loss, theta: np.ndarray, v: np.ndarray) -> tuple[Any, Any]:
    times = curvatures(loss, scores(block.X, theta[:-1], theta[-1]), block.y, block.weight)
    return pulled_back(block.X, times(scores(block.X, v[:-1], v[-1])))
