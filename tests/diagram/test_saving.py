"""Formats, engines, locales, and saves that fail."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pygraphviz
import pytest

import tinygraph as tg

SIGNATURES = {
    "svg": b"<svg",
    "png": b"\x89PNG",
    "PNG": b"\x89PNG",
    "pdf": b"%PDF",
    "dot": b"digraph",
    "html": b"<!doctype html>",
    "txt": b"name",
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses a shell script or file modes")


@pytest.fixture
def no_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize("suffix", SIGNATURES)
def test_each_format_needs_no_dot_program(neuron, tmp_path, no_dot, suffix):
    path = tg.draw(neuron).save(str(tmp_path / f"图.{suffix}"))
    assert path.read_bytes().startswith(SIGNATURES[suffix])
    assert list(tmp_path.iterdir()) == [path]


def test_the_table_lists_both_passes():
    x = tg.Tensor(2.0, requires_grad=True, name="权重")
    u = (x * x).named("u")
    assert str(tg.draw((u * u + u).named("y"))).splitlines() == [
        "name   made by      shape  value  gradient",
        "----   -------      -----  -----  --------",
        "权重   parameter    ()     2      36",
        "u      权重 × 权重  ()     4      9",
        "u × u  u × u        ()     16     1",
        "y      u × u + u    ()     20     1",
    ]


def test_names_are_shown_as_typed(picture, awkward):
    names, total = awkward
    drawn = picture(total)
    assert {lines[0] for lines in drawn.texts("parameter")} == set(names)
    assert {lines[0] for lines in drawn.texts("cluster")} == set(names)
    ops = {" ".join(lines) for lines in drawn.texts("op")}
    assert ops >= set(names)
    rows = str(tg.draw(total)).splitlines()
    assert all(any(row.startswith(f"{name}  ") for row in rows) for name in names)


def test_names_add_nothing_to_the_dot_graph(awkward):
    names, total = awkward
    assert pygraphviz.AGraph(string=tg.draw(total).source).number_of_nodes() == 5 * len(names)


def test_what_no_format_can_hold_is_escaped(picture):
    assert picture(tg.Tensor(1.0, name="a\nb\0\ud800")).lines[0] == r"a\nb\x00\ud800"


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler")
def test_names_reach_the_pdf(awkward, tmp_path):
    names, total = awkward
    path = tg.draw(total).save(tmp_path / "names.pdf")
    text = subprocess.check_output(["pdftotext", "-raw", path, "-"]).decode()
    assert [name for name in names if name.isascii() and name not in text] == []


def test_an_ascii_locale_saves_utf8_and_prints_without_error(tmp_path):
    script = (
        "import tinygraph as tg\n"
        "diagram = tg.draw(tg.Tensor(2.0, True, '\\u6743\\u91cd') * 3)\n"
        "print(diagram)\n"
        "for suffix in ('svg', 'dot', 'html', 'txt'): diagram.save('d.' + suffix)"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | locale, capture_output=True
    )
    assert run.stderr == b""
    assert rb"\u6743\u91cd * 3" in run.stdout
    assert ["权重 × 3".encode() in path.read_bytes() for path in tmp_path.iterdir()] == [True] * 4


def test_with_no_engine_dot_and_text_still_work(neuron, tmp_path, monkeypatch, no_dot):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    diagram = tg.draw(neuron)
    assert diagram.save(tmp_path / "a.dot").read_text("utf-8") == diagram.source
    assert diagram._repr_svg_() is None and "-0.7773" in repr(diagram)
    (tmp_path / "a.svg").write_text("old")
    with pytest.raises(RuntimeError, match="pip install 'pygraphviz>=2'"):
        diagram.save(tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text() == "old"


@posix_only
@pytest.mark.parametrize(
    ("script", "start"), [("echo from $2", b"from -Tpdf"), ("exit 1", b"%PDF")]
)
def test_a_dot_on_path_is_used_unless_it_fails(neuron, tmp_path, no_dot, script, start):
    (tmp_path / "dot").write_text(f"#!/bin/sh\nwhile read -r line; do :; done\n{script}\n")
    (tmp_path / "dot").chmod(0o755)
    assert tg.draw(neuron).save(tmp_path / "a.pdf").read_bytes().startswith(start)


def test_a_full_disk_loses_no_file(neuron, tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.dot").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match=r"No space.*a\.dot"):
        tg.draw(neuron).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@posix_only
def test_saving_again_keeps_the_link_and_the_mode(neuron, tmp_path):
    (target := tmp_path / "target.dot").touch(0o600)
    (link := tmp_path / "link.dot").symlink_to(target)
    tg.draw(neuron).save(link)
    assert link.is_symlink() and target.read_bytes().startswith(b"digraph")
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_bad_path_is_explained(neuron, tmp_path):
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        tg.draw(neuron).save(tmp_path / "a.bmp")
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        tg.draw(neuron).save(tmp_path / "missing" / "a.svg")


def test_a_tall_png_fits_a_bitmap(chain, tmp_path, capfd):
    header = tg.draw(chain(200), max_nodes=300).save(tmp_path / "a.png").read_bytes()[:24]
    assert 10_000 < int.from_bytes(header[20:]) < 2**15
    assert capfd.readouterr().err == ""


def test_threads_draw_the_same_picture(neuron):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: tg.draw(neuron)._repr_svg_(), range(16)))) == 1
