"""The interactive page, in headless Chromium."""

import os
import re
import shutil

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from playwright.sync_api import sync_playwright

import tinygraph as tg

QUIET = ["background-networking", "component-update", "gpu", "quic", "sync"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *[f"--disable-{feature}" for feature in QUIET]]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a diagram offline. The test fails on any script error, dialog or further request."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 700})
    page, problems, path = context.new_page(), [], tmp_path / "page.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def open_page(*args, **options):
        page.goto(tg.draw(*args, **options).save(path).as_uri())
        return page

    yield open_page
    context.close()
    assert problems == []


def press(page, key, times=1):
    for _ in range(times):
        page.keyboard.press(key)


def told(page):
    """The heading of the step, then for each equation its formula, and its numbers and signs."""
    equations = [
        (e.locator(".formula").inner_text(), e.locator(".numbers, .sign").all_inner_texts())
        for e in page.locator(".equation").all()
    ]
    return page.inner_text("#step h2"), *equations


def lit(page):
    return {text.split()[0] for text in page.locator(".node.lit").all_text_contents()}


def test_steps_go_forward_then_backward_with_the_chain_rule(visit, neuron):
    page = visit(neuron)
    press(page, "ArrowRight", 2)
    assert told(page) == (
        "Forward add",
        ("z = x @ w + b = -1.5 + 0.25", ["-1.5", "0.25", "→", "-1.25"]),
    )
    assert lit(page) == {"x", "b", "+", "z"}
    press(page, "ArrowRight", 7)
    assert told(page) == (
        "Backward sigmoid",
        ("∇z gets ∇p × (p × (1 − p))", ["-4.49", "×", "0.1731", "=", "-0.7773"]),
    )
    assert lit(page) == {"z", "σ", "p"}
    press(page, "ArrowRight", 5)
    assert told(page)[1][1] == ["-0.7773", "×", "[1, 2]", "=", "[-0.7773, -1.555]"]
    assert page.inner_text("#count") == "11 / 11" and page.is_disabled("#next")


def test_buttons_keys_slider_and_clicks_move_between_steps(visit, neuron):
    page = visit(neuron)
    page.click("#next", click_count=3)
    page.click("#back")
    press(page, "ArrowLeft")
    assert told(page)[0] == "Forward matmul"
    page.fill("#progress", "4")
    assert told(page)[0] == "Forward log"
    page.click(".op:has-text('σ')")
    assert told(page)[0] == "Backward sigmoid"
    press(page, "Home")
    assert page.is_visible("#welcome") and not lit(page)


def test_numbers_appear_only_once_they_are_computed(visit, neuron):
    page = visit(neuron)
    value, gradient = (
        page.locator("text:text-is('0.2227')"),
        page.locator("text:text-is('∇ -4.49')"),
    )
    seen = []
    for _ in range(9):
        seen.append((value.is_visible(), gradient.is_visible()))
        press(page, "ArrowRight")
    assert seen == [(True, True), *[(False, False)] * 2, *[(True, False)] * 5, (True, True)]


def test_shares_are_added_where_paths_meet(visit):
    x = tg.Tensor(3.0, requires_grad=True, name="x")
    page = visit(x * -2 + x**2)
    press(page, "End")
    assert told(page) == (
        "Backward paths meet",
        ("∇x is the sum of 2 shares", ["6", "+", "-2", "=", "4"]),
    )


erf = tg.Op.elementwise(  # a rule that works on arrays only
    "erf", scipy.special.erf, lambda g, out, x: g * (2 / np.sqrt(np.pi)) * np.exp(-(x.view() ** 2))
)
A = np.array([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize(
    ("f", "numbers"),
    [
        (lambda v: A @ v, ["[1, 3]\n[2, 4]", "@", "[1, 10]", "=", "[31, 42]"]),
        (lambda v: v @ A, ["[1, 10]", "@", "[1, 3]\n[2, 4]", "=", "[21, 43]"]),
        (lambda v: v[[1, 1]], ["[1, 10]", "@", "[0, 1]\n[0, 1]", "=", "[0, 11]"]),
        (tg.softmax, ["[1, 10]", "@", "[0.25, -0.25]\n[-0.25, 0.25]", "=", "[-2.25, 2.25]"]),
        (erf, ["[1, 10]", "×", "[1.128, 1.128]", "=", "[1.128, 11.28]"]),
        (
            lambda v: tg.matmul(scipy.sparse.csr_array(A), v),
            ["sparse, 4 stored", "@", "[1, 10]", "=", "[31, 42]"],
        ),
    ],
)
def test_the_local_derivative_of_array_ops(visit, f, numbers):
    page = visit(f(tg.Tensor([0.0, 0.0], requires_grad=True, name="v")), gradient=[1, 10])
    press(page, "End")
    assert told(page)[1][1] == numbers


def test_a_broadcast_share_is_summed(visit):
    page = visit(
        tg.Tensor(1.0, requires_grad=True, name="b") * np.array([2.0, 3.0]), gradient=[1, 10]
    )
    press(page, "End")
    assert told(page)[1][1] == ["[1, 10]", "×", "[2, 3]", "=", "32"]
    assert "b was broadcast" in page.inner_text(".note")


def test_pan_zoom_and_fit(visit, neuron):
    page = visit(neuron)
    where = page.locator(".node.output").bounding_box
    start = where()
    page.mouse.move(300, 100)
    page.mouse.down()
    page.mouse.move(260, 130, steps=3)
    page.mouse.up()
    assert (where()["x"], where()["y"]) == pytest.approx(
        (start["x"] - 40, start["y"] + 30), abs=0.5
    )
    page.mouse.wheel(0, -300)
    page.wait_for_function("() => viewport.scale > viewport.smallest * 3")
    zoomed = where()["width"]
    assert zoomed > 1.5 * start["width"]
    page.click("#zoom-out")
    assert where()["width"] < zoomed
    page.click("#fit")
    assert where() == pytest.approx(start, abs=0.5)


def test_the_view_follows_the_step_at_a_readable_size(visit, chain):
    page = visit(chain(60))
    press(page, "ArrowRight", 45)
    node, stage = page.locator(".current").bounding_box(), page.locator("#stage").bounding_box()
    assert stage["y"] < node["y"] < stage["y"] + stage["height"] - node["height"]
    assert node["height"] > 40


def test_dark_follows_the_system_and_the_button(visit, neuron):
    def brightness(selector, style):
        colour = page.eval_on_selector(selector, f"e => getComputedStyle(e).{style}")
        return np.mean([int(x) for x in re.findall(r"\d+", colour)])

    page = visit(neuron)
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert brightness("body", "backgroundColor") < 50
    assert brightness(".result path", "fill") < 50 < 200 < brightness(".result text", "fill")
    page.click("#theme")
    assert brightness(".result text", "fill") < 50 < 200 < brightness(".result path", "fill")


def test_boxes_collapse_and_open_without_losing_the_step(visit, neuron):
    page = visit(neuron)
    press(page, "ArrowRight", 2)
    page.click("#boxes")
    assert lit(page) == {"neuron"} and page.locator(".op").count() == 2
    page.click(".pile")
    assert lit(page) == {"x", "b", "+", "z"} and page.locator(".op").count() == 5


def test_names_stay_text(visit, awkward):
    names, total = awkward
    page = visit(total)
    assert page.title().startswith("</title></script>")
    assert set(names) <= set(page.locator("svg text").all_text_contents())
    seen = set()
    for _ in range(2 * len(names)):
        press(page, "ArrowRight")
        seen |= set(page.locator(".name").all_text_contents())
    assert set(names) <= seen and page.locator("img").count() == 0


def test_what_is_left_out_takes_one_step_in_each_pass(visit, chain):
    page = visit(chain(2000), max_nodes=20)
    headings = []
    while page.is_enabled("#next"):
        press(page, "ArrowRight")
        headings.append(told(page)[0])
    gap = "the nodes that are left out"
    forward, backward = ["add", gap, "add", "add"], ["start", "add", "add", gap, "add"]
    assert headings == [f"Forward {x}" for x in forward] + [f"Backward {x}" for x in backward]


def test_a_lone_tensor_has_a_page_with_no_steps(visit):
    page = visit(tg.Tensor(1.0, name="x"))
    page.click(".node")
    assert page.inner_text("#count") == "0 / 0"


def test_a_compiled_function_steps_forward_with_no_numbers(visit):
    page = visit(tg.compile(lambda X, w: np.sum(np.exp(X @ w))), np.ones((9, 2)), np.ones(2))
    press(page, "ArrowRight", 2)
    assert told(page) == ("Forward exp", ("exp(X @ w)", []))
    assert lit(page) == {"exp"}
