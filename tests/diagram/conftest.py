import re
import xml.etree.ElementTree as ET

import pytest

import tinygraph as tg

SVG = "{http://www.w3.org/2000/svg}"


class Picture:
    """A saved SVG, read back: the lines of text in each node, box and arrow."""

    def __init__(self, path):
        self.root = ET.parse(path).getroot()
        self.size = [float(x) for x in self.root.get("viewBox").split()[2:]]
        self.lines = self._lines(self.root)

    def _lines(self, element):
        return [text.text.strip() for text in element.iter(f"{SVG}text")]

    def groups(self, *classes):
        found = self.root.iter(f"{SVG}g")
        return [g for g in found if set(classes) <= set(g.get("class", "").split())]

    def texts(self, *classes):
        return [self._lines(group) for group in self.groups(*classes)]

    def card(self, title):
        ops = self.texts("op")
        (lines,) = [lines for lines in self.texts("node") if lines[0] == title and lines not in ops]
        return lines[1:]

    def bounds(self, group):
        """Left, top, right and bottom of a node or a box."""
        if (circle := group.find(f"{SVG}ellipse")) is not None:
            x, y, rx, ry = (float(circle.get(key)) for key in ("cx", "cy", "rx", "ry"))
            return x - rx, y - ry, x + rx, y + ry
        points = [float(x) for x in re.findall(r"-?[\d.]+", group.find(f"{SVG}path").get("d"))]
        return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])

    def within(self, box):
        """The first line of each node in a box."""
        left, top, right, bottom = self.bounds(box)
        nodes = [node for node in self.groups("node") if node not in self.groups("heading")]
        corners = [(self._lines(node)[0], *self.bounds(node)[:2]) for node in nodes]
        return {name for name, x, y in corners if left < x < right and top < y < bottom}

    def inside(self, title):
        return [self.within(box) for box in self.groups("cluster") if self._lines(box) == [title]]


@pytest.fixture
def picture(tmp_path):
    return lambda *args, **options: Picture(tg.draw(*args, **options).save(tmp_path / "graph.svg"))


@pytest.fixture
def neuron():
    """The loss of one neuron. By hand: z = -1.25, p = 0.2227, and the gradient of z is p - 1."""
    x = tg.Tensor([1.0, 2.0], name="x")
    w = tg.Tensor([0.5, -1.0], requires_grad=True, name="w")
    b = tg.Tensor(0.25, requires_grad=True, name="b")
    with tg.scope("neuron"):
        p = tg.sigmoid((x @ w + b).named("z")).named("p")
    return (-tg.log(p)).named("loss")


@pytest.fixture
def chain():
    def make(length):
        y = tg.Tensor(0.0, requires_grad=True, name="start")
        for _ in range(length):
            y = y + 1
        return y.named("end")

    return make


@pytest.fixture
def awkward():
    """Names that mean something to DOT, XML, HTML or a template, and a graph that uses them."""
    names = ["<f> <g>", "a::b", 'w"1', "end\\", "θ", "权重", "</script>", "\\N \\n", "&amp;", "]]>"]
    names += ["<!--", "$title {0}", "<img src=x onerror=alert(1)>"]
    total = 0
    for name in names:
        with tg.scope(name):
            op = tg.Op.elementwise(name, lambda x: x + 0, lambda g, out, x: g)
            total = total + op(tg.Tensor(1.0, requires_grad=True, name=name))
    return names, total.named("</title></script>")
