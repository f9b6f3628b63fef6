"""The record of a fit, and the stopping rules that all solvers share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class Stop(Exception):
    """Ends a solver from inside `Progress.step`. `short` says why, if the fit ends short."""

    def __init__(self, short: str | None = None) -> None:
        self.short = short


@dataclass
class Progress:
    max_iter: int
    target: float = -np.inf
    watch: Callable[[int, np.ndarray, float], Any] | None = None  # stops the fit by returning True
    restore: list[Callable[[np.ndarray], np.ndarray]] = field(default_factory=list)
    curve: list[float] = field(default_factory=list)  # the cost at the start and after each step
    latest: Any = None

    def step(self, theta: np.ndarray, value: float) -> None:
        """Record a point. The first is the start, and is not counted as a step."""
        steps = len(self.curve)
        if steps > self.max_iter:
            raise Stop(f"it reached max_iter={self.max_iter}")
        if value < -1e100:
            raise ValueError("the cost falls without limit: check that y suits the loss")
        self.latest = theta
        self.curve.append(float(value))
        if steps and self.watch and self.watch(steps, self.theta, float(value)):
            raise Stop
        if value <= self.target:
            raise Stop

    @property
    def theta(self) -> np.ndarray:
        """The latest parameters, for the columns that the user gave."""
        theta = self.latest
        for undo in reversed(self.restore):
            theta = undo(theta)
        return theta
