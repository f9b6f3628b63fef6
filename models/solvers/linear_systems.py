"""Hessians of a linear model, and ways to solve with them.

A Hessian is `[X, 1].T @ diag(h) @ [X, 1]` plus the ridge, where `h` holds each row's curvature.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from tinygraph.models.solvers.cost import Cost

Solve = Callable[[np.ndarray], np.ndarray]

WIDEST = 2048  # the most parameters for which a square matrix is ever formed


def fits_square(cost: Cost, size: int) -> bool:
    """Whether a matrix of `size` × `size` is small, in itself or beside the data."""
    return size <= 1024 or (size <= WIDEST and 8 * size**2 <= cost.rows.entries)


def gram(X: Any, h: np.ndarray) -> np.ndarray:
    """`[X, 1].T @ diag(h) @ [X, 1]`, for `h >= 0`."""
    if np.count_nonzero(h) < 0.8 * len(h):
        X, h = X[h > 0], h[h > 0]
    d = X.shape[1]
    result = np.empty((d + 1, d + 1))
    if sparse.issparse(X):
        result[:d, :d] = (X.T @ (sparse.diags_array(h) @ X)).toarray()
    else:
        scaled = X if (h == 1).all() else X * np.sqrt(h)[:, None]
        result[:d, :d] = scaled.T @ scaled
    result[d, :d] = result[:d, d] = X.T @ h
    result[d, d] = h.sum()
    return result


def with_ridge(cost: Cost, sums: np.ndarray) -> np.ndarray:
    """The Hessian of the cost, from that of the summed loss. It covers one score, or all."""
    hessian = sums / cost.total
    each = len(hessian) // len(cost.ridge)
    if not cost.has_intercept:  # whose gradient is 0, so that it stays where it is
        hessian[-each:] = hessian[:, -each:] = 0
        hessian[-each:, -each:] = np.eye(each)
    hessian.flat[:: len(hessian) + 1] += cost.ridge.repeat(each)
    return hessian


def cholesky(cost: Cost, hessian: np.ndarray) -> Solve:
    """Solve with a Hessian, raising its diagonal just enough where it is singular."""
    diagonal = hessian.diagonal().copy()
    if not diagonal.all():
        centre, spread = cost.moments
        typical = np.append(centre**2 + spread, 1).repeat(len(hessian) // len(cost.ridge))
        diagonal = np.where(diagonal > 0, diagonal, np.where(typical > 0, typical, 1))
    for damping in (1e-13, 1e-10, 1e-6, 1e-2, 1.0, len(hessian)):
        damped = hessian.copy()
        damped.flat[:: len(hessian) + 1] += damping * diagonal
        factor, failed = lapack.dpotrf(damped.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            break
    return lambda g: lapack.dpotrs(factor, g.ravel(), lower=True)[0].reshape(g.shape)


def diagonal(cost: Cost, first: np.ndarray, second: np.ndarray, total: Any) -> Solve:
    """Solve as if the centred columns were uncorrelated, given `column_sums` weighted by `h`."""
    total = np.where(total > 0, total, 1e-8 * cost.total)
    centre = first / total * cost.has_intercept
    spread = np.maximum(second - centre * first, 1e-13 * second) / cost.total
    if not cost.is_penalised:
        # Columns of like size share one scale, so that steps add nothing that X maps to 0,
        # and among equally good fits the shortest is found.
        spread = np.maximum(spread, 1e4 * np.median(spread[spread > 0]) if spread.any() else 1)
    spread = (spread.T + cost.ridge[:-1]).T

    def solve(g: np.ndarray) -> np.ndarray:
        w = (g[:-1] - centre * g[-1]) / spread
        return np.concatenate([w, [g[-1] * cost.total / total - (centre * w).sum(axis=0)]])

    return solve


def conjugate_gradients(times: Solve, rough: Solve, g: np.ndarray, precision: float) -> np.ndarray:
    """Solve `times(x) = g`, helped by a `rough` solver, to a relative `precision` in `g @ x`.

    SciPy's `cg` stops on the residual's plain length, which depends on the units of the columns.
    """
    x, residual = np.zeros_like(g), g
    direction = rough(g)
    size = first = np.vdot(g, direction)
    gains = []
    for _ in range(min(10 * g.size, 5000)):
        image = times(direction)
        curvature = np.vdot(direction, image)
        if not curvature > 0:
            return x if gains else direction
        length = size / curvature
        x, residual = x + length * direction, residual - length * image
        gains.append(length * size)
        smoothed = rough(residual)
        size, previous = np.vdot(residual, smoothed), size
        is_slowing = sum(gains[-1 - len(gains) // 8 :]) <= precision * sum(gains)
        if size <= first * (precision if is_slowing else 1e-28):
            break
        direction = smoothed + size / previous * direction
    return x
