"""Functions that turn a function into its derivative."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from tinygraph.arrays import to_array
from tinygraph.backward import backpropagate, fresh, seed_for
from tinygraph.errors import TraceError
from tinygraph.escapes import refuse_if_outdated
from tinygraph.mode import MODE, PARAMETER, TRACED, Mode
from tinygraph.op import identity
from tinygraph.tensor import Tensor, operand, wrap
from tinygraph.tree import flatten, unflatten

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def run_recorded(tag: int, f: Function, *args: Any, **options: Any) -> Any:
    """Call `f` with `tag` active, even inside `no_grad`."""
    outer = MODE.get()
    token = MODE.set(Mode(outer.allowed | tag, outer.active | tag, *outer[2:]))
    try:
        return f(*args, **options)
    except ValueError as error:
        if isinstance(error.__cause__, TraceError):  # NumPy hides ours in `buffer[0] = t`
            raise error.__cause__ from None
        raise
    finally:
        MODE.reset(token)


def unused_tag() -> int:
    """Each level of nesting follows its own tag, so levels never mix their derivatives."""
    return 1 << (MODE.get().active | PARAMETER).bit_length()


def variable(x: Any, tag: int) -> Tensor:
    """A new floating-point Tensor to differentiate by."""
    if isinstance(x, Tensor) and MODE.get().active:
        tensor = identity(x) if x.dtype.kind == "f" else x.astype(float)
    else:
        value = as_output(x)._value if isinstance(x, Tensor) else to_array(x)
        tensor = wrap(value if value.dtype.kind == "f" else value.astype(float))
    tensor._tags |= tag
    tensor.name = x.name if isinstance(x, Tensor) else None
    return tensor


def deliver(tree: Any) -> Any:
    """Tensors become arrays, unless an enclosing transform is recording."""
    if MODE.get().active:
        return tree
    if type(tree) is Tensor:
        return np.array(tree._value)
    leaves, structure = flatten(tree)
    return unflatten(
        structure, [np.array(x._value) if isinstance(x, Tensor) else x for x in leaves]
    )


def as_output(x: Any) -> Tensor:
    if isinstance(x, Tensor):
        refuse_if_outdated(x)
        return x
    if x is None:
        raise TypeError("the function returned None: there is nothing to differentiate")
    return wrap(operand(x))


def record_call(f: Function, primals: Any, has_aux: bool) -> tuple[Any, Function, Any]:
    """Run `f(primals)`: its output, a function from seeds to gradients, and any aux."""
    tag = unused_tag()
    leaves, structure = flatten(primals)
    variables = [variable(x, tag) for x in leaves]
    output, aux = run_recorded(tag, f, unflatten(structure, variables)), None
    if has_aux:
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise TypeError("with has_aux=True the function must return a pair (output, aux)")
        output, aux = output

    def pull_back(seeds: list[tuple[Tensor, Any]]) -> Any:
        record = bool(active := MODE.get().active)
        if active & TRACED:  # so that spreading a seed over many rows is traced, not computed
            seeds = [(y, g if isinstance(g, Tensor) else wrap(g, TRACED)) for y, g in seeds]
        found = backpropagate([s for s in seeds if s[0]._tags & tag], tag, variables, record)
        gradients = [found[x] if x in found else np.zeros(x.shape, x.dtype) for x in variables]
        if record:
            return unflatten(structure, map(as_output, gradients))
        taken = {id(seed) for _, seed in seeds}
        return unflatten(structure, [fresh(g, taken) for g in gradients])

    return output, pull_back, aux


def of_chosen(f: Function, argnums: Argnums, args: Any, options: Any) -> tuple[Function, Any]:
    """`f` as a function of the chosen arguments alone, and those arguments."""
    single = not isinstance(argnums, (tuple, list, range))
    positions: Any = [argnums] if single else argnums
    if not all(-len(args) <= i < len(args) for i in positions):
        raise TypeError(f"argnums={argnums}, but the call has {len(args)} positional arguments")
    if not single and len({i % len(args) for i in positions}) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")

    def partial(chosen: Any) -> Any:
        full = list(args)
        for i, x in zip(positions, [chosen] if single else chosen, strict=True):
            full[i] = x
        return f(*full, **options)

    return partial, args[argnums] if single else tuple(args[i] for i in positions)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the scalar `f(*args)` and its gradient by `args[argnums]`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `((value, aux), gradient)`.

    >>> tg.value_and_grad(lambda x: x**2)(3.0)
    (array(9.), array(6.))
    """

    @wraps(f, updated=())
    def value_and_gradient(*args: Any, **options: Any) -> Any:
        output, pull_back, aux = record_call(*of_chosen(f, argnums, args, options), has_aux)
        if isinstance(output, (tuple, list, dict)):
            raise TypeError("the function must return one scalar; for more, pass has_aux=True")
        output = as_output(output)
        gradient = pull_back([(output, seed_for(output))])
        return deliver((output, aux) if has_aux else output), gradient

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of the scalar `f(*args)` by `args[argnums]`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.

    >>> tg.grad(tg.grad(lambda x: x**3))(2.0)
    array(12.)
    """
    both = value_and_grad(f, argnums, has_aux)

    @wraps(f, updated=())
    def gradient(*args: Any, **options: Any) -> Any:
        value, result = both(*args, **options)
        return (result, value[1]) if has_aux else result

    return gradient


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a gradient of it to one gradient for each primal.

    >>> value, pull_back = tg.vjp(lambda x: x * x, np.array([1.0, 2.0]))
    >>> pull_back(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    output, pull_back, aux = record_call(lambda args: f(*args), primals, has_aux)
    leaves, structure = flatten(output)
    outputs = list(map(as_output, leaves))

    def vector_jacobian_product(cotangent: Any) -> Any:
        weights, given = ([cotangent], None) if structure is None else flatten(cotangent)
        if given != structure:
            raise TypeError("the cotangent must have the structure of the function's output")
        return pull_back([(y, seed_for(y, w)) for y, w in zip(outputs, weights, strict=True)])

    result = deliver(unflatten(structure, outputs)), vector_jacobian_product
    return (*result, deliver(aux)) if has_aux else result
