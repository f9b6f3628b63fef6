"""Default fits reach the optimum, as other software or the conditions for one confirm."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from sklearn import linear_model, svm
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits

import tinygraph as tg
from tinygraph.models import (
    GraphClassifier,
    GraphRegressor,
    LinearRegression,
    LinearSVM,
    LogisticRegression,
    Perceptron,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The peers' BLAS threads crawl on a busy machine."""
    with threadpool_limits(1):
        yield


def sample(n, d, seed=0, unscaled=False):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) + random.normal(size=(n, 1))
    z = X @ random.normal(size=d) / np.sqrt(d) + random.logistic(size=n)
    return ((X + 3) * 10 ** random.uniform(-2, 3, d) if unscaled else X), z


def texts(n, d, words=20):
    random = np.random.default_rng(0)
    X = sparse.random_array((n, d), density=words / d, format="csr", rng=random)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, X @ random.normal(size=d) + random.logistic(size=n)


def cost(model, X, y, loss, strength):
    z = np.squeeze(X @ model.coef_.T + model.intercept_)
    return np.mean(loss(z, y)) + strength * np.sum(model.coef_**2) / (2 * len(y))


def log_loss(z, y):
    if z.ndim == 1:
        return np.logaddexp(0, z) - y * z
    return special.logsumexp(z, axis=1) - z[np.arange(len(y)), y]


def hinge(z, y):
    return np.maximum(0, 1 - (2 * y - 1) * z)


def assert_logistic_optimum(X, y, C=1.0, solver="newton-cholesky", **options):
    model = LogisticRegression(C, **options).fit(X, y)
    peer = linear_model.LogisticRegression(C=C, solver=solver, tol=1e-10, max_iter=500, **options)
    reached = cost(model, X, y, log_loss, 1 / C)
    assert reached <= cost(peer.fit(X, y), X, y, log_loss, 1 / C) * (1 + 1e-8)
    assert model.loss_curve_[-1] == pytest.approx(reached, rel=1e-8)


@settings(max_examples=25)
@given(
    st.integers(0, 999), st.integers(20, 200), st.integers(1, 30), st.floats(-2, 2), st.booleans()
)
def test_logistic_on_unscaled_columns(seed, n, d, log_C, intercept):
    X, z = sample(n, d, seed, unscaled=True)
    assert_logistic_optimum(X, (z > np.median(z)) * 1, 10**log_C, fit_intercept=intercept)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris, load_digits])
def test_logistic_on_raw_tables(load):
    assert_logistic_optimum(*load(return_X_y=True))


@pytest.mark.parametrize("cuts", [[0], [6], [-1, 1]], ids=["even", "rare class", "three classes"])
def test_logistic_on_tall_sorted_data_with_rare_columns(cuts):
    X, z = sample(70_000, 30, unscaled=True)
    X[:, :3] = 0
    X[[5, 77, 4000], [0, 1, 2]] = 50
    assert_logistic_optimum(X[np.argsort(z)], np.digitize(np.sort(z), cuts))


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
@pytest.mark.parametrize("data", [sample(40, 1500), sample(1100, 1200), texts(2000, 5000)])
def test_logistic_on_wide_data(data, cuts):
    assert_logistic_optimum(data[0], np.digitize(data[1], cuts), solver="newton-cg")


def test_logistic_on_nearly_square_data_with_closely_related_columns():
    X, z = sample(1050, 1200)
    X, y = 100 * X.cumsum(axis=1), z > 0
    model = LogisticRegression().fit(X, y)
    A, p = np.c_[X, np.ones(len(y))], special.expit(model.decision_function(X))
    gradient = (p - y) @ A + np.r_[model.coef_[0], 0]
    hessian = A.T * (p * (1 - p)) @ A + np.diag(np.r_[np.ones(X.shape[1]), 0])
    left_to_gain = gradient @ np.linalg.solve(hessian, gradient) / 2
    assert left_to_gain < 1e-8 * len(y) * cost(model, X, y, log_loss, 1)


def test_one_vs_all():
    X, y = load_iris(return_X_y=True)
    peer = OneVsRestClassifier(linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12))
    model = LogisticRegression(multi_class="ovr").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.fit(X, y).predict_proba(X), atol=1e-7)


def test_logistic_far_from_the_origin():
    X, y = 1e6 + 1e4 * np.c_[[0, 0, 0, 0, 1, 1, 1, 1]], [0, 0, 0, 1, 0, 1, 1, 1]
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.coef_[0, 0] == pytest.approx(2 * np.log(3) / 1e4, rel=1e-9)
    assert model.intercept_[0] == pytest.approx(-201 * np.log(3), rel=1e-9)


@pytest.mark.parametrize("model", [LinearRegression(), LogisticRegression(), LinearSVM()])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_timestamps(model, hold):
    X, z = sample(200, 3)
    X = np.round(100 * X)
    expected = model.fit(X, z > 0).coef_
    np.testing.assert_allclose(model.fit(hold(X + 1.7e12), z > 0).coef_, expected, rtol=1e-6)


def test_unpenalised_logistic_on_raw_powers():
    x = np.linspace(10, 20, 400)
    y = np.sin(x) + np.random.default_rng(0).logistic(size=400) > 0
    powers, tame = x[:, None] ** np.arange(1, 9), np.polynomial.legendre.legvander(x / 5 - 3, 8)
    peer = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(tame[:, 1:], y).predict_proba(tame[:, 1:])
    found = LogisticRegression(C=np.inf).fit(powers, y).predict_proba(powers)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd"])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 1, 2, 3], [0, 0, 1, 1]),
        ([0, 1, 1, 2], [0, 0, 1, 1]),
        ([0, 0, 1, 1, 5], [0, 1, 0, 1, 2]),
    ],
    ids=["wholly", "but for a tie", "one class of three"],
)
def test_separation(x, y, solver):
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = LogisticRegression(C=np.inf, solver=solver).fit(np.c_[x], y)
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize("alpha", [0.01, 100])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(100, 5), (10, 60), (30_000, 20)])
def test_ridge_with_weights_and_two_targets(alpha, intercept, shape):
    X, z = sample(*shape, unscaled=True)
    arguments = X, np.c_[z, z**2], 1 + np.arange(len(z)) % 3
    model = LinearRegression(alpha, fit_intercept=intercept).fit(*arguments)
    peer = linear_model.Ridge(alpha, fit_intercept=intercept, solver="svd").fit(*arguments)
    np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, rtol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("shape", [(1100, 2500), (50, 2500)])
def test_least_squares_on_wide_sparse_data(alpha, shape):
    X, z = texts(*shape)
    centred = X.toarray() - X.mean(axis=0)
    inner = centred @ centred.T + alpha * np.eye(len(z)) + 1  # the ones make it invertible
    expected = centred.T @ np.linalg.solve(inner, z - z.mean())
    np.testing.assert_allclose(LinearRegression(alpha).fit(X, z).coef_, expected, atol=1e-5)


def test_equal_columns_share_their_weight():
    t = np.arange(5.0)
    model = LinearRegression().fit(np.c_[t, t], 2 * t + 1)
    assert [*model.coef_, model.intercept_] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("n", [3, 50])
def test_dependent_columns_get_the_shortest_weights(n):
    X, z = sample(n, 2)
    X = np.c_[X, X @ [3, -700], np.eye(3)[np.arange(n) % 3], np.full(n, 0.1), np.zeros(n)]
    expected = np.linalg.lstsq(X - X.mean(axis=0), z, rcond=1e-12)[0]
    np.testing.assert_allclose(LinearRegression().fit(X, z).coef_, expected, atol=1e-9)


def test_dependent_columns_in_an_unpenalised_classifier():
    X, z = sample(200, 1)
    w = LogisticRegression(C=np.inf).fit(X, z > 0).coef_
    model = LogisticRegression(C=np.inf).fit(np.c_[X, 2 * X], z > 0)
    np.testing.assert_allclose(model.coef_, w * [0.2, 0.4], rtol=1e-7)


def test_the_intercept_of_an_svm_is_free():
    model = LinearSVM(C=1).fit([[99], [101]], [-1, 1])
    assert [model.coef_[0, 0], model.intercept_[0]] == pytest.approx([1, -100], rel=1e-8)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(10, 150), st.integers(1, 30), st.floats(-3, 1))
def test_svm_is_as_good_as_libsvm(seed, n, d, log_C):
    X, z = sample(n, d, seed)
    y, C = z > np.median(z), 10**log_C
    peer = svm.SVC(C=C, kernel="linear", tol=1e-7).fit(X, y)
    model = LinearSVM(C).fit(X, y)
    assert cost(model, X, y, hinge, 1 / C) <= cost(peer, X, y, hinge, 1 / C) * (1 + 1e-8)


@pytest.mark.parametrize(
    "data",
    [sample(3000, 10, unscaled=True), sample(1000, 300), texts(1100, 1500), texts(1500, 9000, 200)],
    ids=["unscaled", "related rows", "small sparse", "large sparse"],
)
def test_svm_has_multipliers_that_prove_it_optimal(data):
    X, t = data[0], np.sign(data[1])
    model = LinearSVM().fit(X, t)
    margins = t * model.decision_function(X)
    rows = t[:, None] * np.c_[X.toarray() if sparse.issparse(X) else X, np.ones(len(t))]
    size = abs(rows).max(axis=0) + 1e-300
    is_inside, is_on = margins < 1 - 1e-6, abs(margins - 1) <= 1e-6
    rest, on = (np.r_[model.coef_[0], 0] - rows[is_inside].sum(axis=0)) / size, rows[is_on] / size
    multipliers = np.linalg.solve(on @ on.T, on @ rest)
    assert -1e-6 <= multipliers.min() <= multipliers.max() <= 1 + 1e-6
    np.testing.assert_allclose(multipliers @ on, rest, atol=1e-5)
    assert list(model.support_) == list(np.flatnonzero(is_inside | is_on))


def test_squared_hinge():
    X, y = load_iris(return_X_y=True)
    peer = svm.LinearSVC(fit_intercept=False, dual=False, tol=1e-12).fit(X, y)
    model = LinearSVM(loss="squared_hinge", fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-6)


def test_squared_hinge_on_wide_sparse_unscaled_data():
    X, z = texts(1100, 3000)
    X, t = X @ sparse.diags_array(np.geomspace(1e-2, 30, 3000)), np.sign(z)
    model = LinearSVM(loss="squared_hinge").fit(X, t)
    # Any multipliers that add up to 0 bound the optimum from below.
    a = 2 * np.maximum(0, 1 - t * model.decision_function(X))
    w, reached = X.T @ (t * a), (a @ a / 4 + np.sum(model.coef_**2) / 2)
    assert abs(t @ a) < 1e-6 * a.sum()
    assert a.sum() - a @ a / 4 - w @ w / 2 == pytest.approx(reached, rel=1e-4)


def test_perceptron_takes_the_classic_steps():
    X, z = sample(100, 4)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = Perceptron(max_iter=3, shuffle=False).fit(X, z > 0)
    peer = linear_model.Perceptron(max_iter=3, shuffle=False, tol=None).fit(X, z > 0)
    np.testing.assert_allclose(
        np.c_[model.coef_, model.intercept_], np.c_[peer.coef_, peer.intercept_]
    )


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_perceptron_on_large_data(hold):
    X, z = sample(10_000, 4)
    with pytest.warns(ConvergenceWarning, match="no plane separates"):
        model = Perceptron(shuffle=False).fit(hold(X), z > 0)
    peer = linear_model.Perceptron(max_iter=model.n_iter_, shuffle=False, tol=None).fit(X, z > 0)
    np.testing.assert_allclose(model.coef_, peer.coef_)


def test_perceptron_goes_on_while_a_separating_plane_exists():
    X, y = [[6], [7], [8], [9]], [0, 0, 1, 1]
    model = Perceptron().fit(X, y)
    assert model.n_iter_ > 50
    assert model.score(X, y) == 1


def poisson(z, y):
    return tg.exp(z) - y * z


def gamma(z, y):
    return y * tg.exp(-z) + z


@pytest.mark.parametrize("size", [1, 1e6])
@pytest.mark.parametrize(
    ("loss", "peer"),
    [(poisson, linear_model.PoissonRegressor), (gamma, linear_model.GammaRegressor)],
)
def test_generalised_linear_models(loss, peer, size):
    X, z = sample(300, 5, unscaled=True)
    y = np.exp(z / 4)
    expected = size * peer(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y).predict(X)
    model = GraphRegressor(loss, inverse_link=tg.exp).fit(X, size * y)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-7)


def test_a_loss_that_is_not_finite_at_zero():
    model = GraphRegressor(lambda z, y: z - y * tg.log(z)).fit([[0], [0], [1], [1]], [1, 3, 6, 8])
    assert model.predict([[0], [1]]) == pytest.approx([2, 7])


@pytest.mark.parametrize("size", [1, 1e4])
def test_huber(size):
    def huber(z, y):
        return np.where(abs(z - y) < 1, (z - y) ** 2 / 2, abs(z - y) - 0.5)

    X, z = sample(300, 5)
    residual = GraphRegressor(huber).fit(X, size * z).predict(X) - size * z
    assert np.clip(residual, -1, 1) @ np.c_[X, np.ones(300)] == pytest.approx(0, abs=1e-4)


def test_a_loss_that_is_not_convex():
    X, z = sample(300, 5)
    residual = GraphRegressor(lambda z, y: tg.log1p((z - y) ** 2)).fit(X, z).predict(X) - z
    assert residual / (1 + residual**2) @ X == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(("over", "under", "free"), [(1, 1, 0), (0.1, 0.9, 0), (1, 2, 0.5)])
def test_kinked_losses_match_a_linear_program(over, under, free):
    def loss(z, y):
        return over * tg.relu(z - y - free) + under * tg.relu(y - z - free)

    X, y = sample(200, 4, unscaled=True)
    A, eye = np.c_[X, np.ones(200)], np.eye(200)
    program = optimize.linprog(
        np.r_[np.zeros(5), np.full(200, over), np.full(200, under)],
        np.block([[A, -eye, 0 * eye], [-A, 0 * eye, -eye]]),
        np.r_[y + free, free - y],
        bounds=[(None, None)] * 5 + [(0, None)] * 400,
    )
    assert cost(GraphRegressor(loss).fit(X, y), X, y, loss, 0) == pytest.approx(
        program.fun / 200, 1e-8
    )


def test_a_loss_with_no_minimum_is_reported():
    with pytest.warns(ConvergenceWarning):
        GraphRegressor(lambda z, y: y * z).fit(*sample(20, 2))


def test_own_losses_give_the_built_in_models():
    X, y = load_breast_cancer(return_X_y=True)
    own = GraphClassifier(lambda z, y: tg.softplus(z) - y * z, inverse_link=tg.sigmoid).fit(X, y)
    expected = LogisticRegression().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(own.predict_proba(X), expected, atol=1e-8)
    own = GraphClassifier(hinge).fit(X, y)
    np.testing.assert_allclose(own.coef_, LinearSVM().fit(X, y).coef_, atol=1e-6)
    assert not hasattr(own, "predict_proba")


def test_a_compiled_loss_sees_a_change_to_what_it_captured():
    def loss(z, y):
        return (z - offset[0] - y) ** 2

    (X, z), offset = sample(60_000, 30), [0.0]
    expected = LinearRegression().fit(X, z).intercept_
    for offset[0] in (0.0, 5.0):
        found = GraphRegressor(loss).fit(X, z).intercept_
        assert found == pytest.approx(expected + offset[0], abs=1e-4)


def test_a_loss_that_cannot_be_compiled_still_fits_large_data():
    def loss(z, y):
        return (z - special.cbrt(y)) ** 2

    X, z = sample(60_000, 30)
    expected = LinearRegression().fit(X, z).coef_
    model = GraphRegressor(loss).fit(X, z**3)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)
    assert "loss" in str(model.graph())


def test_least_squares_turns_to_a_factorisation_when_iterations_are_slow():
    X, z = sample(1500, 1100)
    X = X.cumsum(axis=1)
    expected = np.linalg.lstsq(X - X.mean(axis=0), z)[0]
    np.testing.assert_allclose(LinearRegression().fit(X, z).coef_, expected, atol=1e-7)
