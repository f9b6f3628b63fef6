"""Rosenblatt's perceptron."""

import functools
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

import tinygraph as tg
from tinygraph.models.classifier import Classifier
from tinygraph.models.rows import Rows
from tinygraph.models.solvers.cost import Cost
from tinygraph.models.solvers.progress import Stop

COMPILE_FROM = 20_000  # rows; with fewer, NumPy ends the fit before Numba could start


def perceptron_loss(z: Any, y: Any) -> Any:
    return tg.relu((1 - 2 * y) * z)


class Perceptron(Classifier):
    """On each mistake, a score of 0 included, add `learning_rate * t * x` to `w`, where `t = ±1`.

    The fit ends with the first pass over the rows that makes no mistake. Failing that it warns,
    after `max_iter` passes or `n_iter_no_change` that made no fewer mistakes; by default, as many
    as visit 200,000 rows, and at least 5. `loss_curve_` holds the share of mistakes in each pass.

    >>> Perceptron().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]).predict([[1, 1], [0, 1]])
    array([1, 0])
    """

    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
        n_iter_no_change: int | None = None,
        shuffle: bool = True,
        random_state: Any = 0,
        callback: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Fit to an array, a DataFrame, a sparse matrix or a memory map."""
        return super().fit(X, y)

    def _loss(self) -> Any:
        return perceptron_loss

    def _strength(self) -> float:
        return 0.0

    def _minimise(
        self, cost: Cost, label: Any = None, may_separate: bool = False
    ) -> tuple[np.ndarray, list[float], str | None]:
        rows, theta = cost.rows, cost.zeros()
        if not isinstance(rows, Rows):
            raise ValueError("the perceptron visits rows one by one, so it cannot fit on Dask")
        rows.check_finite()
        steps = float(self.learning_rate) * (2 * rows.y - 1) * rows.weight
        order, random = np.flatnonzero(steps), check_random_state(self.random_state)
        patience = self.n_iter_no_change or max(5, 200_000 // len(order))
        sweep, X = _sweep_for(rows)
        short: str | None = f"{patience} passes in a row made no fewer mistakes"
        with self._progress(label) as progress:
            progress.target = 0
            try:
                progress.step(theta.copy(), 1.0)  # every score is 0
                while len(progress.curve) - np.argmin(progress.curve) <= patience:
                    if self.shuffle:
                        random.shuffle(order)
                    mistakes = sweep(*X, order, steps, theta, float(self.fit_intercept))
                    cost.refuse_overflow(theta @ theta)
                    progress.step(theta.copy(), mistakes / len(order))
            except Stop as stop:
                short = stop.short
        advice = "The classes may not be separable; LinearSVM does not need them to be."
        return (
            progress.theta,
            progress.curve,
            short and f"The perceptron still errs: {short}. {advice}",
        )


def _sweep_for(rows: Rows) -> tuple[Any, tuple[np.ndarray, ...]]:
    X = rows.X
    is_large = len(rows.y) >= COMPILE_FROM and X.dtype.isnative and X.dtype.char not in "eg"
    if rows.is_sparse:
        return _compiled(_sweep_sparse) if is_large else _sweep_sparse, (
            X.data,
            X.indices,
            X.indptr,
        )
    return _compiled(_sweep_dense) if is_large else _sweep_ahead, (X,)


@functools.cache
def _compiled(sweep: Any) -> Any:
    import numba

    return numba.njit(sweep, nogil=True)


def _sweep_ahead(X: Any, order: Any, steps: Any, theta: Any, one: float) -> int:
    """One pass in NumPy. Nothing changes between mistakes, so score many rows at once."""
    mistakes = 0
    for start in range(0, len(order), 64):
        at = order[start : start + 64]
        moves = np.column_stack([X[at], np.full(len(at), one)]) * steps[at, None]
        while len(moves):
            is_wrong = moves @ theta <= 0
            first = is_wrong.argmax()
            if not is_wrong[first]:
                break
            theta += moves[first]
            mistakes, moves = mistakes + 1, moves[first + 1 :]
    return mistakes


def _sweep_dense(X: Any, order: Any, steps: Any, theta: Any, one: float) -> int:
    mistakes = 0
    for i in order:
        z = theta[-1]
        for j in range(X.shape[1]):
            z += X[i, j] * theta[j]
        if steps[i] * z <= 0:
            for j in range(X.shape[1]):
                theta[j] += steps[i] * X[i, j]
            theta[-1] += steps[i] * one
            mistakes += 1
    return mistakes


def _sweep_sparse(
    data: Any, columns: Any, starts: Any, order: Any, steps: Any, theta: Any, one: float
) -> int:
    mistakes = 0
    for i in order:
        x, at = data[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        if steps[i] * ((x * theta[at]).sum() + theta[-1]) <= 0:
            theta[at] += steps[i] * x
            theta[-1] += steps[i] * one
            mistakes += 1
    return mistakes
