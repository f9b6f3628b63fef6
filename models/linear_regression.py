"""Least squares."""

from typing import Any

import tinygraph as tg
from tinygraph.models.regressor import Regressor


class LinearRegression(Regressor):
    """Least squares for one target or several, with `alpha` as in scikit-learn's `Ridge`.

    The cost is `mean((X @ w + b - y)²) / 2 + alpha / (2 n) * sum(w²)`. Where columns depend on
    each other, the shortest `w` is chosen. The other parameters are common to all the models:
    see `tinygraph.models`.

    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[10]]).round(6)
    array([21.])
    """

    _has_several_targets = True

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 1000,
        learning_rate: float = 0.01,
        batch_size: int | None = None,
        target_loss: float | None = None,
        random_state: Any = 0,
        callback: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _loss(self) -> Any:
        return tg.losses.squared_error
