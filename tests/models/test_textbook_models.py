"""Published figures: the textbook's, and NIST's certified least-squares solutions."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, make_blobs, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from tinygraph.models import LinearRegression, LinearSVM, LogisticRegression, Perceptron

pytestmark = pytest.mark.filterwarnings("error")

X = np.c_[[1.65, 1.23, 2.77, 1.85, 3.08, 4.62, 3.58, 4.42, 4.85, 6.08, 5.65, 6.85, 6.85, 8, 8.96]]
Y = [1.18, 2.23, 1.59, 3.36, 3.82, 3.91, 6.36, 6.23, 5.18, 5.64, 8.18, 7.05, 9.50, 7.50, 9.00]
BLOBS = make_blobs(n_samples=100, centers=2, random_state=42, cluster_std=2)


@pytest.mark.parametrize(
    ("update", "cost", "b", "w"),
    [
        (1, 17.7361, 0.05382, 0.30339),
        (2, 9.57509, 0.09285, 0.52152),
        (17, 0.83161, 0.20653, 1.0736),
    ],
)
def test_gradient_descent_on_fifteen_points(update, cost, b, w):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LinearRegression(solver="gd", learning_rate=0.01, max_iter=update).fit(X, Y)
    assert model.n_iter_ == update
    assert model.loss_curve_[update - 1] == pytest.approx(cost, rel=1e-5)
    assert [model.intercept_, *model.coef_] == pytest.approx([b, w], abs=5e-6)


def test_optimum_of_fifteen_points():
    model = LinearRegression().fit(X, Y)
    assert [model.intercept_, *model.coef_] == pytest.approx([0.82341, 0.97074], abs=5e-6)


def test_descent_stops_at_a_target_or_when_the_cost_stops_falling():
    model = LinearRegression(solver="gd", target_loss=1.0).fit(X, Y)
    assert model.loss_curve_[-1] <= 1 < model.loss_curve_[-2]
    model = LinearRegression(solver="gd", max_iter=100_000).fit(X, Y)
    assert model.n_iter_ < 100_000
    assert model.coef_ == pytest.approx([0.97074], abs=1e-3)


def test_diabetes():
    X, y = load_diabetes(return_X_y=True)
    predicted = cross_val_predict(LinearRegression(), X, y, cv=10)
    assert np.mean((predicted - y) ** 2) == pytest.approx(2999.0415, abs=5e-5)


def test_exam_scores(shared_data):
    table = np.loadtxt(shared_data / "ex2data1.txt", delimiter=",")
    X, y = table[:, :2], table[:, 2]
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.loss_curve_[-1] == pytest.approx(0.203498, abs=5e-7)
    assert model.intercept_ == pytest.approx([-25.16133], abs=5e-6)
    assert model.coef_[0] == pytest.approx([0.206232, 0.201472], abs=5e-7)
    assert model.score(X, y) == 0.89

    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(C=np.inf, solver="gd", learning_rate=1e-6, max_iter=1).fit(X, y)
    gradient = -1e6 * np.r_[model.intercept_, model.coef_[0]]
    assert model.loss_curve_[0] == pytest.approx(0.693, abs=5e-4)
    assert gradient == pytest.approx([-0.1, -12.0092, -11.2628], abs=5e-5)


def test_microchips(shared_data):
    table = np.loadtxt(shared_data / "ex2data2.txt", delimiter=",")
    X, y = PolynomialFeatures(6, include_bias=False).fit_transform(table[:, :2]), table[:, 2]
    model = LogisticRegression(C=1).fit(X, y)
    assert model.loss_curve_[-1] == pytest.approx(0.529003, abs=5e-7)
    assert model.score(X, y) == pytest.approx(0.8305, abs=5e-5)


def test_decision_boundaries_of_given_parameters():
    model = LogisticRegression().fit([[0, 0], [3, 3]], [0, 1])
    model.coef_, model.intercept_ = np.array([[1.0, 1.0]]), np.array([-3.0])
    assert list(model.predict([[1, 1.9], [1, 2], [1, 2.1]])) == [0, 1, 1]
    assert list(model.set_params(threshold=0.75).predict([[2, 2], [2, 2.1]])) == [0, 1]

    model = LogisticRegression().fit(np.eye(2, 4), [0, 1])
    model.coef_, model.intercept_ = np.array([[0.0, 0, 1, 1]]), np.array([-1.0])
    points = np.outer([0.99, 1.01], [0.6, 0.8])
    assert list(model.predict(np.c_[points, points**2])) == [0, 1]


def test_widest_margin():
    model = LinearSVM(C=1).fit(*BLOBS)
    assert model.coef_[0] == pytest.approx([0.499529, -0.300828], abs=5e-7)
    assert model.intercept_ == pytest.approx([1.17684], abs=5e-6)
    assert list(model.support_) == [29, 45, 63]
    assert model.margin_ == pytest.approx(1.71492, abs=5e-6)


def test_a_perceptron_stops_at_a_narrower_margin():
    X, y = BLOBS
    model = Perceptron().fit(X, y)
    distances = (2 * y - 1) * model.decision_function(X) / np.linalg.norm(model.coef_)
    assert 0 < distances.min() < 1.71492


def test_a_feature_map_curves_the_boundary():
    X, y = make_circles(noise=0.05, factor=0.4, random_state=0)
    assert make_pipeline(PolynomialFeatures(2), LinearSVM()).fit(X, y).score(X, y) == 1


NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]


@pytest.mark.parametrize("name", NIST + [f"Wampler{i}" for i in range(1, 6)])
def test_certified_digits(name, shared_data):
    path = shared_data / "nist" / f"{name}.dat"
    certified = {
        int(i): float(b) for i, b in re.findall(r"\bB(\d+) +(-?\d\S*) +\d", path.read_text())
    }
    table = np.loadtxt(path, skiprows=60)
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, max(certified) + 1)
    model = LinearRegression(fit_intercept=0 in certified).fit(X, table[:, 0])
    found = np.r_[model.intercept_, model.coef_][list(certified)]
    np.testing.assert_allclose(found, list(certified.values()), rtol=10**-5.5)
