"""Drawing a call: a plain function, a gradient, a compiled function."""

import numpy as np

import tinygraph as tg


def test_arguments_are_named_from_the_signature(picture):
    def model(params, x, power):
        return np.sum(params["w"] * x**power)

    w = tg.Tensor([1.0, 1.0], requires_grad=True)
    drawn = picture(model, {"w": w}, np.array([2.0, 3.0]), 2)
    assert drawn.card("params['w']") == ["(2,)", "[1, 1]", "∇ [4, 9]"]
    assert drawn.card("x") == ["(2,)", "[2, 3]"]
    assert ["^ 2"] in drawn.texts("op")
    assert w.name is None and w.grad is None


def test_a_gradient_has_a_graph_of_its_own(picture):
    drawn = picture(tg.grad(lambda t: np.sin(t**2)), 1.5)
    assert ["cos"] in drawn.texts("op") and ["sin"] not in drawn.texts("op")
    assert drawn.texts("data") == [["t", "1.5"]]
    assert drawn.texts("output")[0][1] == f"{2 * 1.5 * np.cos(1.5**2):.4g}"


def test_a_second_derivative_at_an_int_under_no_grad(picture):
    with tg.no_grad():
        drawn = picture(tg.grad(tg.grad(lambda x: x**3)), 2)
    assert drawn.texts("output")[0][1] == "12"
    assert drawn.texts("data") == [["x", "2"]]


def test_the_gradient_on_a_gradient_is_the_second_derivative(picture):
    x = tg.Tensor(2.0, requires_grad=True, name="x")
    assert picture(tg.grad(lambda x: x**3), x).card("x") == ["2", "∇ 12"]


def test_transforms_give_arrays_again_after_a_drawing():
    tg.draw(tg.grad(np.sin), 1.0)
    assert type(tg.grad(np.sin)(1.0)) is np.ndarray


def penalised(w, X):
    return np.sum(np.exp(X @ w)) + np.cumsum(w)[-1]


def test_a_compiled_function_shows_shapes_in_its_groups(picture):
    drawn = picture(tg.compile(penalised), np.zeros(3), np.ones((50, 3)))
    assert (drawn.card("X"), drawn.card("cumsum(w)")) == (["(50, 3)"], ["(3,)"])
    assert "X @ w" not in drawn.lines  # it never leaves the kernel
    fused = [drawn.within(box) for box in drawn.groups("cluster", "fused")]
    (unfused,) = map(drawn.within, drawn.groups("cluster", "unfused"))
    assert any({"@", "exp", "Σ"} <= names for names in fused)
    assert "cumsum" in unfused and "exp" not in unfused


def test_an_unfused_step_gives_its_reason_even_when_collapsed(picture):
    step, args = tg.compile(penalised), (np.zeros(3), np.ones((50, 3)))
    (reason,) = {group.reason for group in step.explain(*args).groups if not group.fused}
    for collapse in (False, True):
        assert reason in " ".join(picture(step, *args, collapse=collapse).lines)
