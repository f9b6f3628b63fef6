"""Optimisers whose steps equal PyTorch's, and SciPy's methods with exact derivatives."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from tinygraph.derivatives import hvp
from tinygraph.tensor import Tensor
from tinygraph.transforms import value_and_grad
from tinygraph.tree import as_vector

__all__ = ["SGD", "Adam", "Optimizer", "RMSprop", "minimize"]

State = dict[str, Any]  # an entry starts at 0


class Optimizer:
    """Moves parameters against their gradients. A subclass gives the `direction`.

    `step` updates Tensors. `update` is the same rule on a plain array, and needs no `parameters`.

    >>> tg.optim.SGD(lr=0.5).update(np.array([1.0]), np.array([4.0]))
    array([-1.])
    """

    def __init__(self, parameters: Iterable[Tensor] | None, lr: float, weight_decay: float) -> None:
        _check_below(np.inf, lr=lr, weight_decay=weight_decay)
        self.parameters = [] if parameters is None else _leaves(parameters)
        self.lr, self.weight_decay = lr, weight_decay
        self.state: dict[Hashable, State] = {}

    def direction(self, gradient: Any, state: State) -> Any:
        """What to subtract from a parameter, for a learning rate of 1."""
        raise NotImplementedError

    def update(self, x: Any, gradient: Any, key: Hashable = 0) -> Any:
        """`x` after one step, as a new array. Each `key` has running averages of its own."""
        if np.shape(gradient) != np.shape(x):
            raise ValueError(f"the gradient has shape {np.shape(gradient)}, and x {np.shape(x)}")
        if self.weight_decay:
            gradient = gradient + self.weight_decay * x
        return x - self.lr * self.direction(gradient, self.state.setdefault(key, defaultdict(int)))

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        if not self.parameters:
            raise ValueError("this optimiser has no parameters: pass them, or call update(x, g)")
        for key, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                parameter.data = self.update(parameter.data, parameter.grad, key)

    def zero_grad(self) -> None:
        """Forget the gradients, which `backward` would otherwise add to."""
        for parameter in self.parameters:
            parameter.grad = None


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = tg.Tensor(3.0, requires_grad=True)
    >>> (w * w).backward()
    >>> tg.optim.SGD([w], lr=0.25).step()
    >>> w.item()
    1.5
    """

    def __init__(
        self,
        parameters: Iterable[Tensor] | None = None,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        _check_below(1, momentum=momentum)
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        self.momentum, self.nesterov = momentum, nesterov

    def direction(self, gradient: Any, state: State) -> Any:
        if not self.momentum:
            return gradient
        velocity = state["velocity"] = self.momentum * state["velocity"] + gradient
        return gradient + self.momentum * velocity if self.nesterov else velocity


class RMSprop(Optimizer):
    """Gradient descent, each entry divided by the running root mean square of its gradient.

    >>> tg.optim.RMSprop(lr=0.01).update(np.array([1.0]), np.array([4.0]))
    array([0.9])
    """

    def __init__(
        self,
        parameters: Iterable[Tensor] | None = None,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        _check_below(1, alpha=alpha, eps=eps)
        self.alpha, self.eps = alpha, eps

    def direction(self, gradient: Any, state: State) -> Any:
        square = _blend(state, "square", gradient * gradient, self.alpha)
        return gradient / (np.sqrt(square) + self.eps)


class Adam(Optimizer):
    """RMSprop with momentum, both averages corrected for their start at 0.

    >>> tg.optim.Adam(lr=0.1).update(np.array([1.0]), np.array([4.0]))
    array([0.9])
    """

    def __init__(
        self,
        parameters: Iterable[Tensor] | None = None,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        _check_below(1, beta1=betas[0], beta2=betas[1], eps=eps)
        self.betas, self.eps = betas, eps

    def direction(self, gradient: Any, state: State) -> Any:
        beta1, beta2 = self.betas
        steps = state["steps"] = state["steps"] + 1
        mean = _blend(state, "mean", gradient, beta1) / (1 - beta1**steps)
        square = _blend(state, "square", gradient * gradient, beta2) / (1 - beta2**steps)
        return mean / (np.sqrt(square) + self.eps)


def _blend(state: State, name: str, new: Any, keep: float) -> Any:
    state[name] = keep * state[name] + (1 - keep) * new
    return state[name]


def _check_below(limit: float, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < limit:
            raise ValueError(f"{name} must lie in [0, {limit}), not {value}")


def _leaves(parameters: Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, dict):
        parameters = parameters.values()
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not all(isinstance(p, Tensor) and p.node is None for p in listed):
        raise TypeError("a parameter must be a leaf, made by tg.Tensor(data, requires_grad=True)")
    if not any(p.requires_grad for p in listed):
        raise ValueError("no parameter has requires_grad=True")
    return list(dict.fromkeys(listed))  # a shared parameter takes one step


_METHODS = {
    "cg": "CG",
    "bfgs": "BFGS",
    "lbfgs": "L-BFGS-B",
    "lbfgsb": "L-BFGS-B",
    "newtoncg": "Newton-CG",
}


def minimize(
    f: Callable[..., Any], x0: Any, args: tuple[Any, ...] = (), method: str = "L-BFGS", **rest: Any
) -> Any:
    """Minimise `f(x, *args)` by SciPy's "CG", "BFGS", "L-BFGS" or "Newton-CG".

    `x0` is an array of any shape, or lists, tuples and dicts of arrays; `x` and `jac` of the
    `OptimizeResult` have the same form. `tol`, `options` and the rest go to SciPy.

    >>> tg.optim.minimize(lambda x: np.sum((x - 3) ** 2), np.zeros(2)).x.round(6)
    array([3., 3.])
    """
    import scipy.optimize

    if (name := _METHODS.get(str(method).lower().replace("-", ""))) is None:
        raise ValueError(f"method must be 'CG', 'BFGS', 'L-BFGS' or 'Newton-CG', not {method!r}")
    args = args if isinstance(args, tuple) else (args,)
    start, restore = as_vector(x0)
    both = value_and_grad(f)

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = both(restore(vector), *args)
        return value.item(), as_vector(gradient)[0]

    if name == "Newton-CG":
        rest["hessp"] = lambda x, v: as_vector(hvp(f, restore(x), restore(v), *args))[0]
    result = scipy.optimize.minimize(objective, start, jac=True, method=name, **rest)
    result.x = restore(result.x)
    if result.get("jac") is not None:
        result.jac = restore(result.jac)
    return result
