"""Eager value and gradient beside PyTorch and HIPS autograd, each on its own tensors.

    python benchmarks/eager.py [small] [large] [linear] [import]

Each case is written once, against the few names that the three libraries share. Results are
compared before anything is timed. Peak memory is read from /proc, so it needs Linux.
"""

import ctypes
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from types import SimpleNamespace

import autograd
import autograd.numpy as anp
import autograd.scipy.special
import numpy as np
import torch

import tinygraph as tg

SHARED = ["exp", "log", "sin", "tanh", "sqrt", "sum", "mean", "einsum", "linalg"]


def namespace(module, **own):
    return SimpleNamespace(**{name: getattr(module, name) for name in SHARED}, **own)


def autograd_cross_entropy(z, y):
    return anp.mean(autograd.scipy.special.logsumexp(z, axis=1) - z[np.arange(len(y)), y])


OURS = namespace(
    np,
    sigmoid=tg.sigmoid,
    relu=tg.relu,
    softmax=tg.softmax,
    logistic=lambda z, y: tg.losses.logistic(z, y).mean(),
    cross_entropy=lambda z, y: tg.losses.cross_entropy(z, y).mean(),
)
TORCH = namespace(
    torch,
    sigmoid=torch.sigmoid,
    relu=torch.relu,
    softmax=lambda x: torch.softmax(x, -1),
    logistic=torch.nn.functional.binary_cross_entropy_with_logits,
    cross_entropy=torch.nn.functional.cross_entropy,
)
AUTOGRAD = namespace(
    anp,
    sigmoid=autograd.scipy.special.expit,
    relu=lambda x: anp.maximum(x, 0),
    softmax=lambda x: anp.exp(x - autograd.scipy.special.logsumexp(x, axis=-1, keepdims=True)),
    logistic=lambda z, y: anp.mean(anp.logaddexp(0, z) - y * z),
    cross_entropy=autograd_cross_entropy,
)


def recurrence(xp, a, b):
    x = a
    for _ in range(100):
        x = x * b + a / (1 + x * x)
    return x


def pendulum(xp, angle, speed):
    for _ in range(50):
        speed = speed - 0.01 * xp.sin(angle)
        angle = angle + 0.01 * speed
    return angle**2


def entry_by_entry(xp, x):
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def least_squares(xp, w, b, X, y):
    return xp.mean((X @ w + b - y) ** 2)


def textbook_logistic(xp, w, b, X, y):
    p = xp.sigmoid(X @ w + b)
    return -xp.mean(y * xp.log(p) + (1 - y) * xp.log(1 - p))


def library_logistic(xp, w, b, X, y):
    return xp.logistic(X @ w + b, y)


def svm(xp, w, b, X, y):
    return xp.mean(xp.relu(1 - (2 * y - 1) * (X @ w + b))) + 0.01 * xp.sum(w * w)


def perceptron(xp, W1, b1, W2, b2, X, y):
    return xp.cross_entropy(xp.relu(X @ W1 + b1) @ W2 + b2, y)


def recurrent(xp, W, U, h, X):
    for x in X:
        h = xp.tanh(W @ h + U @ x)
    return xp.sum(h * h)


def attention(xp, Q, K, V):
    return xp.sum((xp.softmax(xp.einsum("qd,kd->qk", Q, K)) @ V) ** 2)


def gaussian_process(xp, scale, noise, distances, eye, y):
    K = xp.exp(-distances * scale**2) + (1 + noise**2) * eye
    return y @ xp.linalg.solve(K, y) + xp.linalg.slogdet(K)[1]


def factorisation(xp, P, Q, users, items, ratings):
    return xp.mean((xp.sum(P[users] * Q[items], 1) - ratings) ** 2)


def chain(xp, x):
    return xp.sum(xp.tanh(x) * xp.exp(-x * x) + xp.sqrt(1 + x * x))


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [0.3 * rng.normal(size=shape) for shape in shapes]


def integers(high, n):
    return np.random.default_rng(high).integers(high, size=n)


def linear_model(f, n, d):
    return f, normal(d, ()), [*normal((n, d)), integers(2, n).astype(float)]


def network(n, d, hidden):
    parameters = normal((d, hidden), hidden, (hidden, 10), 10)
    return perceptron, parameters, [*normal((n, d)), integers(10, n)]


def kernel_data(n):
    x = np.linspace(0, 5, n)
    return [np.subtract.outer(x, x) ** 2, np.eye(n), np.sin(x)]


def ratings(n, users, items):
    data = [integers(users, n), integers(items, n), *normal(n)]
    return factorisation, normal((users, 8), (items, 8)), data


# A case makes a function, its parameters and its constant data.
SMALL = {
    "scalar recurrence, 500 ops": lambda: (recurrence, normal((), ()), []),
    "pendulum, 50 steps": lambda: (pendulum, normal((), ()), []),
    "Rosenbrock by `x[i]`, 30": lambda: (entry_by_entry, normal(30), []),
    "Rosenbrock by slices, 1,000": lambda: (rosenbrock, normal(1000), []),
    "least squares, 442×10": lambda: linear_model(least_squares, 442, 10),
    "textbook logistic, 100×2": lambda: linear_model(textbook_logistic, 100, 2),
    "textbook logistic, 500×20": lambda: linear_model(textbook_logistic, 500, 20),
    "library logistic, 500×20": lambda: linear_model(library_logistic, 500, 20),
    "SVM, 500×20": lambda: linear_model(svm, 500, 20),
    "MLP 64-32-10, batch 32": lambda: network(32, 64, 32),
    "RNN, 20 steps of 16": lambda: (recurrent, normal((16, 16), (16, 4), 16), normal((20, 4))),
    "attention, 32×16": lambda: (attention, normal((32, 16), (32, 16), (32, 16)), []),
    "Gaussian process, 30": lambda: (gaussian_process, normal((), ()), kernel_data(30)),
    "factorisation, 200 ratings": lambda: ratings(200, 50, 40),
    "elementwise chain, 10,000": lambda: (chain, normal(10_000), []),
}
LARGE = {
    "elementwise chain, 2,000,000": lambda: (chain, normal(2_000_000), []),
    "Rosenbrock by slices, 2,000,000": lambda: (rosenbrock, normal(2_000_000), []),
    "least squares, 200,000×100": lambda: linear_model(least_squares, 200_000, 100),
    "textbook logistic, 1,000,000×20": lambda: linear_model(textbook_logistic, 1_000_000, 20),
    "SVM, 1,000,000×20": lambda: linear_model(svm, 1_000_000, 20),
    "MLP 784-256-10, batch 2,048": lambda: network(2048, 784, 256),
    "factorisation, 500,000 ratings": lambda: ratings(500_000, 5000, 4000),
}


def with_backward(xp, tensor, f, parameters, data):
    leaves = [tensor(x, requires_grad=True) for x in parameters]
    constants = [tensor(x) for x in data]

    def step():
        for leaf in leaves:
            leaf.grad = None
        value = f(xp, *leaves, *constants)
        value.backward()
        return value.item(), *[leaf.grad for leaf in leaves]

    return step


def with_autograd(f, parameters, data):
    argnums = tuple(range(len(parameters)))
    both = autograd.value_and_grad(lambda *args: f(AUTOGRAD, *args, *data), argnums)

    def step():
        value, gradients = both(*parameters)
        return value, *gradients

    return step


def checked_steps(case):
    """tinygraph's, PyTorch's and autograd's step, once they are seen to agree."""
    problem = case()
    steps = (
        with_backward(OURS, tg.Tensor, *problem),
        with_backward(TORCH, torch.tensor, *problem),
        with_autograd(*problem),
    )
    for peer in steps[1:]:
        for ours, theirs in zip(steps[0](), peer(), strict=True):
            np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-8, atol=1e-10)
    return steps


def seconds(step, rounds):
    """The best of several batches, each of about 20 ms or one call."""
    calls = max(1, int(0.02 / timeit.timeit(step, number=1)))
    return min(timeit.repeat(step, gc.enable, number=calls, repeat=rounds)) / calls


def times(steps, rounds):
    """PyTorch is timed on one thread and on all, and keeps its better time."""
    ours, pytorch, hips = steps
    best = []
    for threads in {1, os.cpu_count()}:
        torch.set_num_threads(threads)
        best.append(seconds(pytorch, rounds))
    time.sleep(0.05)  # until its threads stop spinning
    return seconds(ours, rounds), min(best), seconds(hips, rounds)


def peak_megabytes(step):
    """How far one step raises the resident size."""

    def read(field):
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024

    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError, TypeError):
        return float("nan")
    before = read("VmRSS:")
    step()
    return read("VmHWM:") - before


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row("---", *["---:"] * (len(columns) - 1))


def small():
    table("Small graphs, µs", "Case", "tinygraph", "PyTorch", "autograd", "Faster peer / tinygraph")
    ratios = []
    for name, case in SMALL.items():
        ours, *peers = times(checked_steps(case), 9)
        ratios.append(min(peers) / ours)
        row(name, *[f"{t * 1e6:,.0f}" for t in (ours, *peers)], f"{ratios[-1]:.2f}")
    row("**geometric mean**", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}**")


def large():
    libraries = ("tinygraph", "PyTorch", "autograd")
    table(
        "Large arrays",
        "Case",
        *[f"{library}, ms" for library in libraries],
        "PyTorch / tinygraph",
        "autograd / tinygraph",
        *[f"{library}, peak MB" for library in libraries],
    )
    ratios = []
    for name, case in LARGE.items():
        steps = checked_steps(case)
        ours, *peers = times(steps, 4)
        ratios.append([peer / ours for peer in peers])
        row(
            name,
            *[f"{t * 1e3:,.1f}" for t in (ours, *peers)],
            *[f"{ratio:.2f}" for ratio in ratios[-1]],
            *[f"{peak_megabytes(step):,.0f}" for step in steps],
        )
    means = [f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True)]
    row("**geometric mean**", "", "", "", *means, "", "", "")


def linear():
    def chained(n):
        x = y = tg.Tensor(1.0, requires_grad=True)
        for _ in range(n // 2):
            y = y * 0.5 + x
        return y

    def indexed(n):
        x = tg.Tensor(np.ones(n // 2), requires_grad=True)
        return sum(x[i] for i in range(len(x)))

    sizes = (10_000, 100_000, 1_000_000)
    table("Backward pass, µs a node", "Graph", *[f"{n:,} nodes" for n in sizes])
    for name, build in (("`y = y * 0.5 + x`", chained), ("`sum(x[i] for i in ...)`", indexed)):
        row(name, *[f"{seconds(build(n).backward, 1) / n * 1e6:.2f}" for n in sizes])


def import_time():
    """In fresh processes, with byte code cached as it is after an install."""
    table("Import, ms more than NumPy", "Package", "ms")
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for package, runs in (("tinygraph", 7), ("autograd", 4), ("torch", 3)):
            program = (
                "import numpy, time; start = time.perf_counter(); "
                f"import {package}; print(time.perf_counter() - start)"
            )
            command = [sys.executable, "-c", program]
            best = min(
                float(subprocess.check_output(command, env=environment)) for _ in range(runs)
            )
            row(package, f"{best * 1e3:,.0f}")


if __name__ == "__main__":
    parts = {"small": small, "large": large, "linear": linear, "import": import_time}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
