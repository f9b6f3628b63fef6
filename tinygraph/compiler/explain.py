"""What the compiler did with a function, for people."""

from dataclasses import dataclass, field

from tinygraph.compiler.link import Linker
from tinygraph.compiler.memory import Stage
from tinygraph.compiler.native import assembly
from tinygraph.compiler.statements import Flat, NumpyStep
from tinygraph.tensor import Tensor


@dataclass
class Group:
    """Ops that share one pass over the rows, or one op that NumPy runs and the `reason`.

    >>> tg.compile(np.cumsum).explain(np.ones(3)).groups[0].reason
    'cumsum has no scalar form'
    """

    title: str
    fused: bool
    reason: str = ""
    tensors: list[Tensor] = field(default_factory=list)

    def __str__(self) -> str:
        ops = ", ".join(tensor.node.op.name for tensor in self.tensors if tensor.node)
        return f"{self.title}: {ops}" + f" ({self.reason})" * bool(self.reason)


@dataclass
class Explanation:
    """The simplified graph of a compiled call, its groups, and the source of their kernels.

    >>> print(tg.compile(lambda X, w: np.sum(np.exp(X @ w))).explain(np.ones((9, 2)), np.ones(2)))
    one pass over 9 rows: matmul, exp, sum
    """

    outputs: list[Tensor]
    groups: list[Group]
    kernels: list[str]

    @property
    def source(self) -> str:
        """The Python that Numba compiles."""
        return "\n\n".join(self.kernels)

    @property
    def assembly(self) -> str:
        """The machine code of the kernels, as text."""
        return "\n\n".join(map(assembly, self.kernels))

    def __str__(self) -> str:
        return "\n".join(map(str, self.groups))


def explain(outputs: list[Tensor], flat: Flat) -> Explanation:
    linker = Linker(flat)
    groups, kernels = [], []
    shown: set[Tensor] = set()
    for stage in linker.schedule:
        if isinstance(stage, NumpyStep):
            if stage.reason and stage.tensor is not None:
                groups.append(Group("NumPy step", False, stage.reason, [stage.tensor]))
            continue
        kernels += [call.source for part in linker.passes(stage) for call in part.calls]
        made = dict.fromkeys(s.tensor for s in stage.statements if s.tensor is not None)
        if tensors := [tensor for tensor in made if tensor not in shown]:
            groups.append(Group(_title(stage), True, "", tensors))
            shown.update(tensors)
    return Explanation(outputs, groups, list(dict.fromkeys(kernels)))


def _title(stage: Stage) -> str:
    if stage.rows == 1:
        return "scalars"
    return f"one pass over {stage.rows:,} rows" + f" in {stage.chunks} chunks" * (stage.chunks > 1)
