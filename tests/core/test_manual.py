import doctest
import re
from pathlib import Path

import tinygraph as tg
from tinygraph.dispatch import IMPLEMENTATIONS

DOCS = Path(__file__).parents[2] / "docs"


def test_the_guide_runs():
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    path = str(DOCS / "guide.md")
    result = doctest.testfile(path, module_relative=False, optionflags=flags, encoding="utf-8")
    assert result.attempted and not result.failed


def test_the_reference_lists_what_records():
    text = (DOCS / "reference.md").read_text(encoding="utf-8")
    table = text.split("## Functions that record")[1].split("Ufuncs have")[0]
    listed = set(" ".join(re.findall(r"\| `([\w ]+)` \|$", table, re.MULTILINE)).split())
    recorded = {getattr(key, "__name__", key) for key in IMPLEMENTATIONS}
    assert {name for name in recorded - listed if "." not in name} == {
        "backward",
        "detach",
        "getitem",
    }
    assert [name for name in listed if not (hasattr(tg, name) or hasattr(tg.linalg, name))] == []
