"""A kinked loss with its kinks rounded off: its Moreau envelope.

At `v`, the envelope of width `width` is the least of `loss(u) + (u - v)² / (2 width)` over `u`.
"""

from typing import Any, NamedTuple

import numpy as np

from tinygraph.models.solvers.derivatives import Loss, loss_and_slope

FAR = 1e3  # times the size of a target: beyond every kink


class Tangent(NamedTuple):
    at: Any
    value: Any
    slope: Any


def tangent(loss: Loss, z: np.ndarray, y: np.ndarray) -> Tangent:
    return Tangent(z, *loss_and_slope(loss, z, y, np.ones(len(z))))


def _meeting(left: Tangent, right: Tangent) -> np.ndarray:
    rise = right.slope - left.slope
    ahead = (left.value - right.value + right.slope * (right.at - left.at)) / rise
    return np.where(rise > 0, np.clip(left.at + ahead, left.at, right.at), left.at)


class Corner(NamedTuple):
    """A loss of two straight lines, as the hinge and quantile losses are. Its envelope is known."""

    at: np.ndarray
    value: np.ndarray
    left: np.ndarray  # the slopes
    right: np.ndarray

    def loss(self, z: np.ndarray) -> np.ndarray:
        return self.value + np.maximum(self.left * (z - self.at), self.right * (z - self.at))

    def slope(self, v: np.ndarray, width: float) -> np.ndarray:
        return np.minimum(np.maximum((v - self.at) / width, self.left), self.right)

    def curvature(self, v: np.ndarray, slope: np.ndarray, width: float) -> np.ndarray:
        return ((self.left < slope) & (slope < self.right)) / width


def as_corner(loss: Loss, y: np.ndarray) -> Corner | None:
    """The loss as two straight lines, if its graph shows it to be that on every one of the rows."""
    size = abs(y) + (abs(y).mean() if y.any() else 1)
    left, right = tangent(loss, -FAR * size, y), tangent(loss, FAR * size, y)
    at = _meeting(left, right)
    for _ in range(2):  # tangents from nearer by have more digits
        near = tangent(loss, at - size, y), tangent(loss, at + size, y)
        if not ((near[0].slope == left.slope) & (near[1].slope == right.slope)).all():
            return None
        at = _meeting(*near)
        value = np.asarray(loss(at, y))
        error = abs(value - near[0].value - left.slope * (at - near[0].at))
        if (error <= 1e-14 * (abs(near[0].value) + abs(near[1].value))).all():
            corner = Corner(at, value, left.slope, right.slope)
            # A bounded loss looks straight from afar too.
            apart = [abs(corner.loss(z) - loss(z, y)) for z in (y, 0 * size)]
            allowed = 1e-9 * (abs(value) + (size + abs(at)) * (right.slope - left.slope))
            return corner if (np.array(apart) <= allowed).all() else None
    return None


def looks_convex(loss: Loss, y: np.ndarray) -> bool:
    """Whether the slope never falls, at distances of many sizes from each target and from 0."""
    steps = 3.0 ** np.arange(-6, 7)
    away = np.concatenate([-steps, steps])
    z = np.sort(np.hstack([y[:, None] + away, np.outer(abs(y) + 1, away)]), axis=1)
    slope = tangent(loss, z.ravel(), np.repeat(y, z.shape[1])).slope.reshape(z.shape)
    return not (np.diff(slope) < -1e-9 * abs(slope[:, 1:])).any()


class Convex(NamedTuple):
    """Any convex loss. Its envelope is found by closing in with tangents from both sides."""

    function: Loss
    y: np.ndarray

    def loss(self, z: np.ndarray) -> np.ndarray:
        return np.asarray(self.function(z, self.y))

    def slope(self, v: np.ndarray, width: float) -> np.ndarray:
        here = tangent(self.function, v, self.y)
        there = tangent(self.function, v - width * here.slope, self.y)
        slope, at = here.slope.copy(), np.flatnonzero(here.slope != there.slope)
        if len(at):  # between these two points the loss is not straight
            ends = np.array([[part[at] for part in end] for end in (here, there)])
            ends = np.where(slope[at] > 0, ends[::-1], ends)
            slope[at] = Convex(self.function, self.y[at])._close_in(v[at], ends, width)
        return slope

    def _close_in(self, v: np.ndarray, ends: np.ndarray, width: float) -> np.ndarray:
        slope, at = np.empty(len(v)), np.arange(len(v))
        for _ in range(60):
            left, right = Tangent(*ends[0]), Tangent(*ends[1])
            slope[at] = np.clip((v[at] - _meeting(left, right)) / width, left.slope, right.slope)
            new = tangent(self.function, v[at] - width * slope[at], self.y[at])
            below = np.maximum(*(x.value + x.slope * (new.at - x.at) for x in (left, right)))
            noise = abs(left.value) + abs(right.value) + abs(new.at * new.slope)
            is_open, is_left = new.value - below > 1e-15 * noise, new.slope < slope[at]
            ends = np.where([[is_left], [~is_left]], np.array(new), ends)[..., is_open]
            if not len(at := at[is_open]):
                break
        # Values tell a slope to half its digits. Away from kinks, a Newton step finds the rest.
        middle, bend = self._around(v - width * slope, slope, width)
        return np.where(width * bend < 1e3, slope + (middle - slope) / (1 + width * bend), slope)

    def curvature(self, v: np.ndarray, slope: np.ndarray, width: float) -> np.ndarray:
        _, bend = self._around(v - width * slope, slope, width)
        return np.nan_to_num(1 / (1 / bend + width))

    def _around(self, u: np.ndarray, slope: np.ndarray, width: float) -> tuple[Any, Any]:
        """The loss's mean slope close to `u`, and how fast it rises there: at a kink, very."""
        reach = 1e-6 * width * abs(slope).max(initial=0) + 1e-14 * abs(u) + 1e-300
        before, after = (tangent(self.function, u + side * reach, self.y).slope for side in (-1, 1))
        return (before + after) / 2, np.maximum(after - before, 0) / (2 * reach)
