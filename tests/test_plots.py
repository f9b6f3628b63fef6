"""What the plots put on their Axes, for scikit-learn's models and for ours."""

import importlib
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from sklearn.datasets import make_blobs, make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVC

from tinygraph.models import LinearRegression, LinearSVM, LogisticRegression, plots

pytestmark = pytest.mark.filterwarnings("error")
plt.switch_backend("agg")
BLOBS = make_blobs(n_samples=100, centers=2, random_state=42, cluster_std=2)


@pytest.fixture
def ax():
    yield plt.figure().add_subplot()
    plt.close("all")


def contours(ax, filled):
    return [c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled]


def points(ax, label):
    (found,) = [
        c for c in ax.collections if isinstance(c, PathCollection) and c.get_label() == label
    ]
    return found


def test_a_curved_boundary_through_a_pipeline_is_where_the_score_is_zero(ax):
    X, y = make_circles(100, noise=0.05, factor=0.4, random_state=0)
    model = make_pipeline(PolynomialFeatures(2), LogisticRegression(C=100)).fit(X, y)
    assert plots.decision_regions(model, X, y, ax=ax) is ax
    boundary = contours(ax, filled=False)[0].get_paths()[0].vertices
    inward, outward = model.predict(0.98 * boundary), model.predict(1.02 * boundary)
    assert len(boundary) > 100 and inward.all() and not outward.any()


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_each_named_class_lies_in_a_region_of_its_colour(ax, scale):
    X, index = make_blobs(60, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    X, y = pd.DataFrame(X * scale, columns=["a", "b"]), np.array(["_x", "$y", "z$^$"])[index]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    plots.decision_regions(model, X, y, ax=ax).figure.canvas.draw()
    scatters = [c for c in ax.collections if isinstance(c, PathCollection)]
    for region, scatter in zip(contours(ax, filled=True), scatters, strict=True):
        assert to_rgb(region.get_facecolor()[0]) == to_rgb(scatter.get_facecolor()[0])
        assert region.get_paths()[0].contains_points(scatter.get_offsets()).sum() == 20
    assert (ax.get_xlabel(), len(ax.get_legend().get_texts())) == ("a", 3)
    assert np.ptp(ax.get_xlim()) < 1.5 * np.ptp(X["a"])


@pytest.mark.parametrize("model", [LinearSVM(), SVC(kernel="linear")])
def test_margins_and_support_vectors_of_the_textbook_blobs(ax, model):
    X, y = BLOBS
    assert plots.svm_margins(model.fit(X, y), X, y, ax=ax) is ax
    np.testing.assert_array_equal(points(ax, "support vectors").get_offsets(), X[[29, 45, 63]])
    for level, line in zip([-1, 0, 1], contours(ax, filled=False)[0].get_paths(), strict=True):
        scores = line.vertices @ [0.499529, -0.300828] + 1.17684
        np.testing.assert_allclose(scores, level, atol=5e-3)  # SVC stops at a tolerance of 1e-3


def test_a_fitted_curve_and_its_residuals(ax):
    X = np.array([[-1.0], [0.0], [2.0], [3.0]])
    model = make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(X, X[:, 0] ** 2)
    assert plots.fitted_line(model, X, [2, 0, 4, 9], ax=ax) is ax
    xs, ys = ax.lines[0].get_data()
    np.testing.assert_allclose(ys, xs**2, atol=1e-9)
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[-1, 2], [-1, 1]])


def test_predicted_goes_up_and_actual_across(ax):
    assert plots.predicted_against_actual([1, 2], [10, 20], ax=ax) is ax
    assert ax.collections[0].get_offsets().tolist() == [[1, 10], [2, 20]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("actual", "predicted")


def test_loss_curves_of_models_and_lists(ax):
    model = LogisticRegression().fit(*BLOBS)
    assert plots.loss_curves({"model": model, "list": [3, 2, 1]}, optimum=-1, ax=ax) is ax
    assert ax.lines[0].get_ydata()[0] == pytest.approx(np.log(2) + 1)
    assert list(ax.lines[1].get_ydata()) == [4, 3, 2] and ax.get_yscale() == "log"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["model", "list"]


def test_a_descent_lies_on_the_contours_of_its_cost(ax):
    path = [[2.0, 1.0], [1.0, -0.5], [0.0, 0.0]]
    assert plots.descent_path(lambda p: p[0] ** 2 + 9 * p[1] ** 2, {"gd": path}, ax=ax) is ax
    assert ax.lines[0].get_xydata().tolist() == path
    (lines,) = contours(ax, filled=False)
    np.testing.assert_allclose(lines.get_paths()[6].vertices ** 2 @ [1, 9], lines.levels[6], 0.01)


def test_weights_become_images_on_one_scale_centred_at_zero(ax):
    weights = np.arange(18.0).reshape(3, 6) - 4
    assert plots.weight_images(weights, (2, 3), titles="abc", ax=ax) is ax
    assert [image.get_array().tolist() for image in ax.images] == weights.reshape(3, 2, 3).tolist()
    ((low, high),) = {image.get_clim() for image in ax.images}
    assert low == -high and [text.get_text() for text in ax.texts] == list("abc")


def test_without_an_axes_a_new_figure_is_made(ax):
    assert plots.loss_curves({"a": [2, 1]}).figure is not ax.figure


def test_bad_input_is_explained(ax):
    X, y = make_blobs(30, centers=3, random_state=0)
    model = LinearSVM().fit(X, y)
    for message, call in {
        "X with 2 column": lambda: plots.decision_regions(model, np.ones((30, 3)), y),
        "X with 1 column": lambda: plots.fitted_line(model, X, y),
        "inconsistent numbers": lambda: plots.decision_regions(model, X, y[1:]),
        "2 classes, not 3": lambda: plots.svm_margins(model, X, y),
        "not fitted": lambda: plots.decision_regions(LinearSVM(), X, y),
        "loss_curve_": lambda: plots.loss_curves({"svc": SVC()}),
        "name each curve": lambda: plots.loss_curves([model]),
        "path with 2 column": lambda: plots.descent_path(np.sum, np.ones((4, 3))),
        "pass its shape": lambda: plots.weight_images(np.ones((2, 6))),
        "1 titles for 2": lambda: plots.weight_images(np.ones((2, 4)), titles=["a"]),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert len(plt.get_fignums()) == 1


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delitem(sys.modules, "tinygraph.models.plots")
    with pytest.raises(ImportError, match="pip install matplotlib"):
        importlib.import_module("tinygraph.models.plots")
