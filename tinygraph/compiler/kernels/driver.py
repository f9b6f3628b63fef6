"""Play a tape: for each pass, for each block of one chunk of its rows, make each kernel call.

tape:  the longest frame, the number of passes, the passes
pass:  rows, rows in a block, rows in a chunk, the number of calls, the calls
call:  the kernel's address, the number of words in its frame, the words (see `emit.Word`)
board: chunks not yet taken, chunks not yet finished, the tape, the arrays, how many workers may
       join, the first chunk's number, the step to the next, the number of chunks
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tinygraph.compiler.kernels.values import INT, Value, Variable
from tinygraph.compiler.machine import TRIPLE

# Taking the Python list itself lets one driver serve any number of arrays, with nothing to unbox.
LIST_ITEMS = object.__basicsize__ + 8  # PyList_GET_ITEM
ARRAY_DATA = object.__basicsize__  # PyArray_DATA
KERNEL = ir.FunctionType(ir.VoidType(), [INT])
CAN_PAUSE = TRIPLE.startswith("x86")
PATIENCE = 8000 if CAN_PAUSE else 400_000  # looks at an empty board; some 0.1 to 0.3 ms


def _play(tape: Value, arrays: Value, worker: Value, chunk: Value) -> None:
    builder, cursor = tape.builder, Variable(tape)

    def take(count: int) -> list[Value]:
        at = cursor.get()
        cursor.set(at + 8 * count)
        return [(at + 8 * n).load() for n in range(count)]

    def on_stack(words: Any) -> Value:
        return tape.new(builder.ptrtoint(builder.alloca(INT, words), INT))

    longest, passes = take(2)
    frame, counters = on_stack(longest.raw), on_stack(5)
    items = (arrays + LIST_ITEMS).load()
    with passes.count():
        rows, block, chunk_rows, calls = take(4)
        first_call, stop = cursor.get(), ((chunk + 1) * chunk_rows).at_most(rows)
        with stop.count(block, chunk * chunk_rows) as row:
            block_rows = (stop - row).at_most(block)
            for n, counter in enumerate([row.like(0), row, chunk, worker, block_rows]):
                (counters + 8 * n).store(counter)
            cursor.set(first_call)
            with calls.count():
                kernel, words = take(2)
                with words.count() as word:
                    slot, offset, counter, step = take(4)
                    data = ((items + 8 * slot.at_least(0)).load() + ARRAY_DATA).load()
                    workspace = (data + 63) & -64  # slot 0 starts on a cache line
                    base = (slot > 0).choose(data, slot.equals(0).choose(workspace, 0))
                    (frame + 8 * word).store(base + offset + (counters + 8 * counter).load() * step)
                builder.call(kernel.pointer(KERNEL), [frame.raw])


def _work(board: Value, worker: Value, post: Value) -> None:
    """Take chunks and play them. The caller, worker 0, posts the job and leaves when it is done."""
    builder = board.builder
    untaken, unfinished = board.pointer(INT), (board + 8).pointer(INT)
    with builder.if_then((post > 0).raw):
        for counter in (unfinished, untaken):
            builder.store_atomic((board + 56).load().raw, counter, "release", 8)
    play = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [INT] * 4), "play")
    inner = ir.IRBuilder(play.append_basic_block())  # a function, so that it frees its stack
    _play(*[Value(inner, x) for x in play.args])
    inner.ret_void()

    def read(pointer: Any) -> Value:
        return board.new(builder.load_atomic(pointer, "acquire", 8))

    looks = Variable(board.like(0))
    look, leave = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(look)
    builder.position_at_end(look)
    left = read(untaken)
    with builder.if_then(((left > 0) & (worker < read((board + 32).pointer(INT)))).raw):
        swap = builder.cmpxchg(untaken, left.raw, (left - 1).raw, "acq_rel", "acquire")
        with builder.if_then(builder.extract_value(swap, 1)):  # the job now waits for us
            tape, arrays, _, first, step, count = ((board + 8 * n).load() for n in range(2, 8))
            chunk = first + (count - left) * step
            builder.call(play, [x.raw for x in (tape, arrays, worker, chunk)])
            builder.atomic_rmw("sub", unfinished, INT(1), "acq_rel")
        looks.set(board.like(0))
    if CAN_PAUSE:
        board.declared("llvm.x86.sse2.pause", ir.VoidType())
    looks.set(looks.get() + 1)
    is_awaited = (worker + read(unfinished)) > 0
    builder.cbranch((is_awaited & (looks.get() < PATIENCE)).raw, look, leave)
    builder.position_at_end(leave)


def _on_addresses(write: Callable[..., None], *kinds: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(*[Value(builder, x) for x in (builder.ptrtoint(args[0], INT), *args[1:])])

    return types.void(*kinds), build


@intrinsic
def drive(typing: Any, tape: Any, arrays: Any) -> Any:
    return _on_addresses(lambda at, items: _play(at, items, at.like(0), at.like(0)), tape, arrays)


@intrinsic
def work(typing: Any, board: Any, worker: Any, post: Any) -> Any:
    return _on_addresses(_work, board, worker, post)
