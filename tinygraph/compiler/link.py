"""Bind each loop's kernel to its arguments, and add the calls that start and finish sums."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tinygraph.compiler.emit import (
    CHUNK,
    FIRST_ROW,
    ROWS_IN_BLOCK,
    WORKER,
    Call,
    Word,
    emit,
    number,
    pointer_to,
)
from tinygraph.compiler.fuse import fuse
from tinygraph.compiler.memory import Stage, Workspace, plan_stage
from tinygraph.compiler.statements import WORKSPACE, Flat, NumpyStep, Statement
from tinygraph.compiler.views import Buffer, View

SHARED_FILL = 1 << 17  # entries that are worth clearing in several threads
FILL = """def kernel(frame):
    array, value = {0}_at(frame[0]), {0}(frame[2])
    for i in range(frame[1]):
        array[i] = value
"""
FOLD = """def kernel(frame):
    total, parts, size, step = {0}(frame[0]), {0}(frame[1]), frame[2], frame[3]
    for chunk in range(frame[4]):
        for i in range(size):
            total[i] = {1}(total[i], parts[chunk * step + i])
"""


class Pass(NamedTuple):
    """Calls to make on each block of rows."""

    calls: list[Call]
    rows: int = 1
    block: int = 1
    chunk: int = 1
    turns: int = 1


class Linker:
    def __init__(self, flat: Flat) -> None:
        self.schedule = [s if isinstance(s, NumpyStep) else plan_stage(s) for s in fuse(flat.items)]
        self.workspace = Workspace([s for s in self.schedule if isinstance(s, Stage)])
        self.started: set[Buffer] = set()

    def passes(self, stage: Stage) -> list[Pass]:
        """Clear the sums, run the stage, and add up what its chunks found."""
        large, before, calls, after = [], [], [], []
        for loop in stage.loops:
            for statement in loop:
                buffer = statement.result
                if not statement.combine or buffer in self.started:
                    continue
                self.started.add(buffer)
                if buffer in stage.blocked:
                    size = math.prod(stage.block_shape(buffer))
                    calls.append(_fill(self.start(stage, buffer), number(size), statement))
                    continue
                size, start = math.prod(buffer.shape), Word(buffer.slot or WORKSPACE, buffer.offset)
                if size > SHARED_FILL:
                    moving = start._replace(counter=FIRST_ROW, step=buffer.dtype.itemsize)
                    call, chunk = _fill(moving, ROWS_IN_BLOCK, statement), SHARED_FILL // 4
                    large.append(Pass([call], size, chunk, chunk))
                else:
                    before.append(_fill(start, number(size), statement))
                if parts := stage.partial.get(buffer):
                    first = Word(WORKSPACE, parts.offset)
                    before.append(_fill(first, number(math.prod(parts.shape)), statement))
                    frame = [start, first, *map(number, (size, parts.shape[1], stage.chunks))]
                    after.append(
                        Call(FOLD.format(pointer_to(buffer.dtype), statement.combine), frame)
                    )
            calls.append(emit(loop, stage, partial(self.address, stage)))
        main = Pass(calls, stage.rows, stage.block, stage.chunk, stage.turns)
        return [p for p in (*large, Pass(before), main, Pass(after)) if p.calls]

    def start(self, stage: Stage, buffer: Buffer) -> Word:
        if buffer in stage.blocked:
            space = self.workspace
            return Word(WORKSPACE, space.size + buffer.offset, WORKER, space.block_size)
        if parts := stage.partial.get(buffer):
            return Word(WORKSPACE, parts.offset, CHUNK, parts.shape[1] * buffer.dtype.itemsize)
        return Word(buffer.root.slot or WORKSPACE, buffer.root.offset)

    def address(self, stage: Stage, view: View, statement: Statement) -> Word:
        """Where the view's first entry in the current block is."""
        strides, size = view.buffer.strides or (), view.buffer.dtype.itemsize
        slot, offset, counter, step = self.start(stage, view.buffer)
        offset += size * sum(c.start * n for c, n in zip(view.coordinates, strides, strict=True))
        if counter or statement.row is None:
            return Word(slot, offset, counter, step)
        return Word(slot, offset, FIRST_ROW, view.stride(statement.row) * size)


def _fill(start: Word, size: Word, statement: Statement) -> Call:
    """Fill with the value that the statement's first update replaces."""
    dtype = statement.result.dtype
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)  # type: ignore[assignment]
    value = {"add": 0, "maximum": lowest, "minimum": highest}[statement.combine or "add"]
    bits = np.array(value, dtype).view(f"i{dtype.itemsize}")
    return Call(FILL.format(bits.dtype), [start, size, number(int(bits))])
