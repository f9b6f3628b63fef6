"""Every example in a docstring runs, with `np` and `tg` imported."""

import doctest
import importlib
import pkgutil

import numpy as np
import pytest

import tinygraph as tg
import tinygraph.models

MODULES = {"tinygraph", "tinygraph.models"} | {
    module.name
    for package in (tg, tinygraph.models)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
}


@pytest.mark.parametrize("name", sorted(MODULES))
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(
        importlib.import_module(name),
        extraglobs={"np": np, "tg": tg},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    assert result.failed == 0
