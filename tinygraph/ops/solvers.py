"""Linear systems, determinants and factors, each on a matrix or a stack of them."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tinygraph.dispatch import implements
from tinygraph.op import Op
from tinygraph.ops.linalg import swap_last
from tinygraph.tensor import operand


def _solve_rule(g: Any, out: Any, a: Any, b: Any) -> list[Any]:
    by_b = solve_op(swap_last(a), g)
    return [-by_b @ swap_last(out), by_b]


def _cofactors(a: Any) -> Any:
    """The gradient of the determinant, which a singular matrix has too."""
    a = np.asarray(a)
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        determinant = np.linalg.det(a)[..., None, None]
        cofactors = determinant * swap_last(np.linalg.inv(a))
        if (np.isfinite(cofactors).all() and determinant.all()) or not np.isfinite(a).all():
            return cofactors
    u, values, vt = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    return np.sign(np.linalg.det(u @ vt))[..., None, None] * (u * others[..., None, :]) @ vt


def _cofactors_rule(g: Any, out: Any, a: Any) -> Any:
    """A row's cofactors are linear in each other row, so put `g` in place of one at a time."""
    this_row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    replaced = np.where(this_row, g[..., None, :, :], a[..., None, :, :])
    return np.where(this_row, 0, cofactors_op(replaced)).sum(-3)


def _cholesky_rule(g: Any, out: Any, a: Any) -> Any:
    """NumPy reads the lower triangle alone, so the upper one gets no gradient."""
    lower = np.tri(a.shape[-1], dtype=a.dtype) - np.eye(a.shape[-1], dtype=a.dtype) / 2
    upper = swap_last(out)
    both = solve_op(upper, swap_last(solve_op(upper, lower * (upper @ g))))
    return lower * (both + swap_last(both))


solve_op = Op("solve", np.linalg.solve, joint_rule=_solve_rule)
inv_op = Op("inv", np.linalg.inv, lambda g, out, a: -swap_last(out) @ g @ swap_last(out))
cofactors_op = Op("cofactors", _cofactors, _cofactors_rule)
det_op = Op("det", np.linalg.det, lambda g, out, a: g[..., None, None] * cofactors_op(a))
slogdet_op = Op(
    "slogdet",
    lambda a: np.array(np.linalg.slogdet(np.asarray(a))),
    lambda g, out, a: g[1][..., None, None] * swap_last(inv_op(a)),
)
cholesky_op = Op("cholesky", np.linalg.cholesky, _cholesky_rule)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    b = operand(b)
    return solve_op(a, b[:, None])[..., 0] if b.ndim == 1 else solve_op(a, b)


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    return swap_last(cholesky_op(swap_last(a))) if upper else cholesky_op(a)


implements(np.linalg.inv)(inv_op)
implements(np.linalg.det)(det_op)
implements(np.linalg.slogdet)(lambda a: SlogdetResult(*slogdet_op(a)))
