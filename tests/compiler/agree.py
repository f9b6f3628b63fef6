import numpy as np

import tinygraph as tg


def leaves(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    return [x for item in tree for x in leaves(item)] if isinstance(tree, list | tuple) else [tree]


def assert_same(got, expected):
    """Equal shapes and dtypes, and values as close as a different order of summing leaves them."""
    for a, b in zip(leaves(got), map(np.asarray, leaves(expected)), strict=True):
        assert isinstance(a, np.ndarray)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = 1e-4 if b.dtype == np.float32 else 1e-10
        scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1e-3)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)


def assert_compiles(f, *args, fused=True):
    """Compiled equals eager, on the traced data and on the same entries in reverse."""
    compiled = tg.compile(f)
    for given in (args, [reversed_copy(x) for x in args]):
        with np.errstate(all="ignore"):
            assert_same(compiled(*given), f(*given))
    assert all(group.fused for group in compiled.explain(*args).groups) == fused
    return compiled


def reversed_copy(x):
    return np.flip(x).copy(order="F" if x.flags.fnc else "C") if isinstance(x, np.ndarray) else x
