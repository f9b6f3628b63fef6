"""Logistic regression on a Dask cluster of two local workers.

    python benchmarks/dask_fit.py [peer] [file]

`peer` races dask-ml on data in the workers' memory, at the loosest tolerance that brings it within
1e-6 of the least cost. `file` fits 4 GB from a temporary folder, with 1 GB for each worker.
"""

import pickle
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from dask_ml.linear_model import LogisticRegression as PeerRegression
from distributed import Client, LocalCluster
from scipy import stats

from tinygraph.models import LogisticRegression

CLOSE = 1e-6
COLUMNS = 50
LONGEST = 12.0  # seconds: a peer's fit that takes longer is not tried with a tighter tolerance


def cluster(memory):
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=40,
    )


def generated(seed, n, correlation):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, COLUMNS))
    X += np.sqrt(correlation / (1 - correlation)) * random.standard_normal((n, 1))
    w = np.random.default_rng(0).standard_normal(COLUMNS) / 4
    return X, (X @ w + random.logistic(size=n) > 0).astype(float)


def cost(model, X, y):
    w = np.ravel(model.coef_)
    z = X @ w + float(np.squeeze(model.intercept_))
    return float((da.logaddexp(0, z) - y * z).mean().compute()) + w @ w / (2 * len(y))


def timed(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def fastest_peer(X, y, least):
    """`(seconds, excess, solver)`: the quickest that comes close, else the closest."""
    results = []
    for solver in ("lbfgs", "newton"):  # its others take far longer
        for tol in (1e-1, 1e-2, 1e-4, 1e-8):
            model = PeerRegression(solver=solver, tol=tol, max_iter=100)
            seconds, excess = timed(model, X, y), cost(model, X, y) / least - 1
            if excess <= CLOSE and seconds < LONGEST / 3:
                seconds = min(seconds, timed(model, X, y))
            results.append((seconds, excess, solver))
            if excess <= CLOSE or seconds > LONGEST:
                break
    return min(results, key=lambda result: (max(result[1], CLOSE), result[0]))


def against_peer():
    print("| Data | tinygraph, s | dask-ml solver | dask-ml, s | Its excess | Ratio |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    ratios, rows, parts = [], 125_000, 8
    with cluster("4GB") as workers, Client(workers):
        for name, correlation in [("independent", 0.0), ("correlated", 0.9)]:
            made = [dask.delayed(generated, nout=2)(i + 1, rows, correlation) for i in range(parts)]
            X = da.concatenate([da.from_delayed(X, (rows, COLUMNS), float) for X, _ in made])
            y = da.concatenate([da.from_delayed(y, (rows,), float) for _, y in made])
            X, y = dask.persist(X, y)
            model = LogisticRegression()
            ours = min(timed(model, X, y) for _ in range(3))
            theirs, excess, solver = fastest_peer(X, y, cost(model, X, y))
            ratios.append(theirs / ours)
            print(
                f"| {len(y):,}×{COLUMNS}, {name} | {ours:.2f} | {solver} | {theirs:.2f} "
                f"| {excess:.0e} | {ratios[-1]:.1f}x |",
                flush=True,
            )
    print(f"\nGeometric mean: {stats.gmean(ratios):.1f}x.\n")


def read(path, start, rows, shape):
    width = int(np.prod(shape))
    return np.fromfile(path, count=rows * width, offset=8 * start * width).reshape(rows, *shape)


def from_file(path, parts, rows, shape):
    pieces = [dask.delayed(read)(path, i * rows, rows, shape) for i in range(parts)]
    return da.concatenate([da.from_delayed(piece, (rows, *shape), float) for piece in pieces])


class CountingClient(Client):
    """A client that notes the size of each result it is sent."""

    def gather(self, *args, **options):
        results = super().gather(*args, **options)
        self.received.append(len(pickle.dumps(results)))
        return results


def beyond_memory():
    rows, parts = 125_000, 80
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "X"), Path(folder, "y")
        with paths[0].open("wb") as features, paths[1].open("wb") as labels:
            for i in range(parts):
                for array, file in zip(
                    generated(i + 1, rows, 0.5), (features, labels), strict=True
                ):
                    array.tofile(file)
        X, y = from_file(paths[0], parts, rows, (COLUMNS,)), from_file(paths[1], parts, rows, ())
        with cluster("1GB") as workers, CountingClient(workers) as client:
            client.received = []
            processes = [psutil.Process(worker.pid) for worker in workers.workers.values()]
            done, resident = threading.Event(), []

            def watch():
                while not done.wait(0.02):
                    resident.extend(process.memory_info().rss for process in processes)

            threading.Thread(target=watch, daemon=True).start()
            seconds = timed(model := LogisticRegression(), X, y)
            done.set()
            received = list(client.received)
        mapped = LogisticRegression()
        mapped_seconds = timed(
            mapped, np.memmap(paths[0], float, "r", shape=X.shape), np.fromfile(paths[1])
        )
    print("| File | Fit, s | Passes | Most memory of a worker | Median result | Largest result |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    print(
        f"| {X.nbytes / 1e9:.0f} GB, {len(y):,}×{COLUMNS} | {seconds:.1f} | {len(received)} "
        f"| {max(resident) / 1e6:.0f} MB | {np.median(received):,.0f} B | {max(received):,} B |"
    )
    print(
        f"\nThe same file as a np.memmap, with no Dask: {mapped_seconds:.1f} s. "
        f"The two costs differ by {abs(model.loss_curve_[-1] / mapped.loss_curve_[-1] - 1):.0e}."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["peer", "file"]:
        {"peer": against_peer, "file": beyond_memory}[part]()
