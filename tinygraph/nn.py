"""Just enough layers for a multilayer perceptron."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tinygraph.mode import scope
from tinygraph.ops.activations import relu
from tinygraph.ops.linalg import matmul
from tinygraph.tensor import Tensor
from tinygraph.tree import flatten

__all__ = ["MLP", "Linear", "Module"]


class Module:
    """A function with parameters. Define `forward`; a call records it under a `scope`.

    >>> class Scale(tg.nn.Module):
    ...     def __init__(self):
    ...         self.factor = tg.Tensor(2.0, requires_grad=True, name="factor")
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3.0).node.scope
    ('Scale',)
    """

    name: str | None = None  # of the scope; by default that of the class

    def forward(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *args: Any, **options: Any) -> Any:
        with scope(self.name or type(self).__name__):
            return self.forward(*args, **options)

    def parameters(self) -> list[Tensor]:
        """Each leaf that requires a gradient, in attributes, their containers and submodules."""
        found: dict[int, Any] = {}
        pending: list[Any] = [self]
        while pending:
            item = pending.pop()
            if isinstance(item, Module) and id(item) not in found:
                pending += reversed(flatten(vars(item))[0])
            found[id(item)] = item
        return [
            x for x in found.values() if isinstance(x, Tensor) and x.requires_grad and not x.node
        ]

    def zero_grad(self) -> None:
        """Forget the parameters' gradients."""
        for parameter in self.parameters():
            parameter.grad = None


class Linear(Module):
    """`x @ weight + bias`, with Glorot's uniform weights and a zero bias.

    `rng` is a seed or a NumPy generator.

    >>> tg.nn.Linear(3, 2, rng=0)(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        bias: bool = True,
        *,
        rng: Any = None,
        dtype: Any = float,
        name: str | None = None,
    ) -> None:
        if min(n_in, n_out) < 1:
            raise ValueError(f"a layer needs at least one input and output, not {n_in} and {n_out}")
        limit = np.sqrt(6 / (n_in + n_out))
        weights = np.random.default_rng(rng).uniform(-limit, limit, (n_in, n_out))
        self.name = name
        self.weight = Tensor(weights, requires_grad=True, name="W", dtype=dtype)
        self.bias = Tensor(np.zeros(n_out), True, "b", dtype) if bias else None

    def forward(self, x: Any) -> Tensor:
        product = matmul(x, self.weight)
        return product if self.bias is None else product + self.bias


class MLP(Module):
    """Linear layers of these `sizes`, inputs first, with `activation` between them.

    >>> model = tg.nn.MLP([4, 8, 3], rng=0)
    >>> [parameter.name for parameter in model.parameters()]
    ['W1', 'b1', 'W2', 'b2']
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Callable[[Any], Any] = relu,
        *,
        rng: Any = None,
        dtype: Any = float,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(f"sizes must list inputs and outputs, as in [4, 8, 3], not {sizes}")
        rng = np.random.default_rng(rng)
        self.activation = activation
        self.layers = []
        for number, (n_in, n_out) in enumerate(pairwise(sizes), 1):
            self.layers.append(Linear(n_in, n_out, rng=rng, dtype=dtype, name=f"layer {number}"))
            for parameter in self.layers[-1].parameters():
                parameter.named(f"{parameter.name}{number}")

    def forward(self, x: Any) -> Tensor:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)
