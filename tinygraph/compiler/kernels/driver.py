"""Play a tape: for each pass, for each block of one chunk of its rows, make each kernel call.

tape:  the longest frame, the number of passes, the passes
pass:  rows, rows in a block, rows in a chunk, the number of calls, the calls
call:  the kernel's address, the number of words in its frame, the words (see `emit.Word`)
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tinygraph.compiler.kernels.values import INT, Value, Variable

# Taking the Python list itself lets one driver serve any number of arrays, with nothing to unbox.
LIST_ITEMS = object.__basicsize__ + 8  # PyList_GET_ITEM
ARRAY_DATA = object.__basicsize__  # PyArray_DATA
KERNEL = ir.FunctionType(ir.VoidType(), [INT])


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


@intrinsic
def drive(typing: Any, tape: Any, arrays: Any, worker: Any, chunk: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _play(*[Value(builder, x) for x in (builder.ptrtoint(args[0], INT), *args[1:])])

    return types.void(tape, arrays, worker, chunk), build
