"""From a kernel's source to its machine code, by way of a cache on disk.

Numba compiles the source. The cache holds the finished object code with a checksum, so a damaged
file is never run, and a process that finds all its kernels there does not even import Numba.
"""

import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from tinygraph.compiler.machine import CPU, FEATURES, TRIPLE

LOCK: Any = threading.RLock()  # held while tracing and compiling
if hasattr(os, "register_at_fork"):  # a child must not inherit it from another thread
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK._at_fork_reinit
    )

_alive: list[Any] = []  # machine code lives as long as its owner


@cache
def kernel_address(source: str) -> int:
    key = hashlib.sha256(_toolchain() + source.encode()).digest()
    folder = os.environ.get("TINYGRAPH_CACHE") or platformdirs.user_cache_dir("tinygraph")
    path = Path(folder, f"{key[:16].hex()}.kernel")
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(key + stored[32:]).digest():
            return _load(stored[32:])

    function, module = _compile(source)
    needed = [f.name for f in module.functions if f.is_declaration]
    if any(name.startswith(("numba", "NRT", "Py", "_Py")) for name in needed):
        _alive.append(function)  # it calls into Numba's own library, so it cannot be stored
        return function.address
    code = _target().emit_object(module)
    with suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(key + code).digest() + code)
        os.replace(file.name, path)
    return _load(code)


def assembly(source: str) -> str:
    return _target().emit_assembly(_compile(source)[1])


def _compile(source: str) -> tuple[Any, Any]:
    """Numba's function, and a module that holds it alone, as `kernel`."""
    from tinygraph.compiler.kernels import compile_kernel

    function = compile_kernel(source)
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = "kernel"
    for other in module.functions:
        if other.name != "kernel" and not other.is_declaration:
            other.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options()))
    return function, module


def _load(code: bytes) -> int:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _alive.append(engine)
    return engine.get_function_address("kernel")


def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(CPU, FEATURES, jit=True)


@cache
def _toolchain() -> bytes:
    """All that machine code depends on, besides its source."""
    files = sorted(Path(__file__).with_name("kernels").glob("*.py"))
    about = f"{llvmlite.__version__} {TRIPLE} {CPU} {FEATURES} {object.__basicsize__}"
    return hashlib.sha256(about.encode() + b"".join(file.read_bytes() for file in files)).digest()
