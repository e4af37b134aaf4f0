"""The estimators against scikit-learn's own: its checks, and the same numbers from the same `random_state`."""

import importlib
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import tinygrad_nn as tn
from tinygrad_nn.estimators import MLPClassifier, MLPRegressor, solvers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

random = np.random.default_rng(0)
X = random.normal(size=(90, 5))
TARGETS = {
    "binary": np.where(X[:, 0] * X[:, 1] > 0, "same", "different"),
    "classes": np.array(["a", "b", "c"])[X[:, :3].argmax(axis=1)],
    "labels": (X[:, :3] > 0).astype(int),
    "number": np.sin(X[:, 0]) + X[:, 1],
    "numbers": X[:, :2] ** 2,
    "counts": random.poisson(np.exp(X[:, 0])),
}
WEIGHTS = random.uniform(0, 3, len(X))
FITTED = ["loss_", "n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"]
CURVES = ["loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"]


def pair(target, **settings):
    name = "MLPClassifier" if target in ("binary", "classes", "labels") else "MLPRegressor"
    settings = {"hidden_layer_sizes": (7, 4), "batch_size": 32, "max_iter": 12, "random_state": 1, **settings}
    return getattr(tn.estimators, name)(**settings), getattr(neural_network, name)(**settings)


def assert_same(ours, theirs):
    for a, b in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-8, strict=True)
    for name in FITTED + CURVES * (ours.solver != "lbfgs"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name)), name
    assert ours.predict(X).shape == theirs.predict(X).shape
    assert ours.predict(X).ravel().tolist() == pytest.approx(theirs.predict(X).ravel().tolist())
    if hasattr(theirs, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-5, strict=True)
        np.testing.assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-5)


@pytest.fixture
def always_compiled(monkeypatch):
    monkeypatch.setattr(solvers, "STEP_WORK", solvers.COMPILE_WORK)


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


def test_the_parameters_and_defaults_are_scikit_learns():
    assert MLPClassifier().get_params() == neural_network.MLPClassifier().get_params()
    assert MLPRegressor().get_params() == neural_network.MLPRegressor().get_params()


@pytest.mark.parametrize(
    ("target", "solver"), [case for case in product(TARGETS, ["adam", "sgd", "lbfgs"]) if case != ("numbers", "lbfgs")]
)
def test_every_solver_and_kind_of_target_gives_scikit_learns_numbers(target, solver):
    settings = {"loss": "poisson"} if target == "counts" else {}
    assert_same(*[m.fit(X, TARGETS[target], WEIGHTS) for m in pair(target, solver=solver, alpha=0.1, **settings)])


def test_lbfgs_reaches_the_ridge_solution_for_several_outputs():
    # scikit-learn's own line search gets the mean over outputs with the gradient of their sum, so its path differs.
    y = TARGETS["numbers"]
    mlp = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", alpha=5, tol=1e-9, random_state=0).fit(X, y)
    np.testing.assert_allclose(mlp.coefs_[0], Ridge(alpha=5).fit(X, y).coef_.T, atol=1e-4)
    assert mlp.loss_ == pytest.approx(np.mean((mlp.predict(X) - y) ** 2) / 2 + 2.5 * np.sum(mlp.coefs_[0] ** 2) / 90)


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "logistic"},
        {"activation": "tanh", "shuffle": False},
        {"activation": "identity", "hidden_layer_sizes": 3},
        {"hidden_layer_sizes": (), "batch_size": "auto"},
        {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01},
        {"tol": 0.1, "n_iter_no_change": 2},
        {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 3, "learning_rate_init": 0.05},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling", "learning_rate_init": 0.1},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1, "max_iter": 30},
    ],
    ids=str,
)
@pytest.mark.parametrize("target", ["binary", "classes", "numbers"])
def test_each_setting_does_what_scikit_learns_does(target, settings):
    y = TARGETS[target]
    numbered = np.unique(y, return_inverse=True)[1] if y.dtype.kind == "U" else y
    ours, theirs = [mlp.fit(X, numbered) for mlp in pair(target, **settings)]  # 1.8 can't stop early on text labels
    assert_same(ours, theirs)
    assert ours.fit(X, y).loss_curve_ == pytest.approx(theirs.loss_curve_)


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("classes", {}),
        ("labels", {"solver": "sgd", "learning_rate": "invscaling", "batch_size": "auto"}),
        ("counts", {"loss": "poisson", "early_stopping": True}),
        ("labels", {"early_stopping": True, "validation_fraction": 0.4, "learning_rate_init": 0.05}),
        ("number", {"solver": "lbfgs"}),
    ],
)
def test_compiled_and_padded_training_gives_the_same_numbers(target, settings, always_compiled):
    assert_same(*[mlp.fit(X, TARGETS[target], WEIGHTS) for mlp in pair(target, **settings)])


def test_folds_and_settings_share_one_compilation(always_compiled, monkeypatch):
    from tinygrad_nn.compiler.frontend.runner import Runner

    compiled, compile_ = [], Runner.compile
    monkeypatch.setattr(Runner, "compile", lambda runner: (compiled.append(runner), compile_(runner))[1])
    for rows, alpha in [(89, 0.1), (90, 1e-3)]:
        MLPClassifier((13,), batch_size=16, alpha=alpha, max_iter=3).fit(X[:rows], TARGETS["classes"][:rows])
    assert len(compiled) == 1


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_learns_what_dense_input_does(layout, solver, always_compiled):
    ours, theirs = pair("classes", solver=solver)
    thinned = X * (X > 0.3)
    assert_same(ours.fit(layout(thinned), TARGETS["classes"]), theirs.fit(thinned, TARGETS["classes"]))
    np.testing.assert_allclose(ours.predict_proba(layout(thinned)), ours.predict_proba(thinned))


def test_sparse_input_is_never_made_dense():
    wide = sparse.eye_array(100_000, format="csr")  # 80 GB if dense
    mlp = MLPRegressor(hidden_layer_sizes=(2,), batch_size=100_000, max_iter=2).fit(wide, np.arange(100_000) % 2)
    assert mlp.predict(wide).shape == (100_000,)


@pytest.mark.parametrize("target", ["classes", "labels", "number"])
def test_partial_fit_goes_on_across_a_pickle_and_an_edit(target):
    ours, theirs = pair(target, batch_size=10)
    y = TARGETS[target]
    classes = {"classes": {"classes": ["c", "a", "b"]}, "labels": {"classes": [0, 1, 2]}, "number": {}}[target]
    for rows in np.split(np.arange(90), 3):
        for mlp in (ours, theirs):
            mlp.partial_fit(X[rows], y[rows], **classes).coefs_[0][0] = 0
        ours = pickle.loads(pickle.dumps(ours))
    assert_same(ours, theirs)


@pytest.mark.parametrize("settings", [{}, {"solver": "lbfgs", "activation": "tanh"}], ids=str)
def test_a_warm_start_goes_on_from_the_fitted_weights(settings):
    y = TARGETS["classes"]
    assert_same(*[mlp.fit(X, y).fit(X, y) for mlp in pair("classes", warm_start=True, **settings)])


def test_a_warm_start_that_never_beats_the_best_score_keeps_the_best_weights():
    mlp = pair("number", warm_start=True, early_stopping=True)[0].fit(X, TARGETS["number"])
    best = mlp.predict(X)
    mlp.set_params(learning_rate_init=30).fit(X, TARGETS["number"])
    np.testing.assert_array_equal(mlp.predict(X), best)


def test_a_second_fit_forgets_the_first():
    ours, theirs = pair("classes")
    assert_same(ours.fit(X[:, :2], TARGETS["binary"]).fit(X, TARGETS["classes"]), theirs.fit(X, TARGETS["classes"]))


def test_refused_data_leaves_the_earlier_fit():
    mlp = pair("classes")[0].fit(X, TARGETS["classes"])
    before = mlp.predict(X)
    with pytest.raises(ValueError, match="Unknown label type"):
        mlp.fit(X[:, :2], TARGETS["number"])
    np.testing.assert_array_equal(mlp.predict(X), before)


def test_dataframes_keep_their_names_and_float32_its_dtype():
    table = pd.DataFrame(X.astype(np.float32), columns=list("abcde"))
    with tn.no_grad():
        mlp = pair("classes")[0].fit(table, pd.Series(TARGETS["classes"], dtype="category"))
    assert mlp.coefs_[0].dtype == mlp.predict_proba(table).dtype == np.float32
    with pytest.raises(ValueError, match="feature names"):
        mlp.predict(table[list("edcba")])


def test_a_batch_with_no_weight_is_passed_over():
    y, weights = TARGETS["number"], np.arange(90) >= 32
    ours, theirs = pair("number", shuffle=False)
    np.testing.assert_allclose(ours.fit(X, y, weights).coefs_[0], theirs.fit(X[32:], y[32:]).coefs_[0])


def test_divergence_raises_and_keeps_finite_weights():
    mlp = MLPRegressor(solver="sgd", learning_rate_init=10, activation="identity", random_state=0)
    with pytest.raises(ValueError, match="non-finite.*learning_rate_init"):
        mlp.fit(X, TARGETS["number"])
    assert all(np.isfinite(weight).all() for weight in mlp.coefs_)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_running_out_of_iterations_warns_at_the_callers_line(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        MLPRegressor(solver=solver, max_iter=2).fit(X, TARGETS["number"])
    assert caught[0].filename == __file__


def test_divergence_under_early_stopping_warns_and_keeps_the_best_weights():
    mlp = MLPRegressor(solver="sgd", learning_rate_init=10, activation="identity", early_stopping=True, random_state=0)
    with pytest.warns(ConvergenceWarning, match="diverged") as caught:
        mlp.fit(X, TARGETS["number"])
    assert np.isnan(mlp.validation_scores_[-1]) and np.isfinite(mlp.predict(X)).all()
    assert len(mlp.loss_curve_) == mlp.n_iter_ and caught[-1].filename == __file__


def test_a_warm_start_refuses_data_that_lacks_a_class():
    y = np.asarray(TARGETS["classes"])
    mlp = pair("classes", warm_start=True)[0].fit(X, y)
    with pytest.raises(ValueError, match="same classes.*partial_fit"):
        mlp.fit(X[y != "c"], y[y != "c"])


def test_partial_fit_goes_on_from_weights_that_were_set_by_hand():
    mlp = MLPClassifier((), solver="sgd", learning_rate_init=1, momentum=0, alpha=0)
    mlp.coefs_, mlp.intercepts_ = [[[1], [-1]]], [[0]]
    mlp.partial_fit([[2, 2]], [1], classes=[0, 1])
    np.testing.assert_allclose(np.concatenate(mlp.coefs_ + mlp.intercepts_, axis=None), [2, 0, 0.5])
    assert mlp.predict([[1, 0], [-1, 0]]).tolist() == [1, 0]


def test_verbose_prints_each_epoch(capsys):
    mlp = MLPRegressor(max_iter=2, verbose=True).fit(X, TARGETS["number"])
    assert capsys.readouterr().out.splitlines()[1] == f"Iteration 2, loss = {mlp.loss_:.8f}"


def test_mistakes_are_named():
    y = TARGETS["classes"]
    with pytest.raises(ValueError, match="classes must be passed"):
        MLPClassifier().partial_fit(X, y)
    with pytest.raises(ValueError, match=r"classes \['c'\]"):
        MLPClassifier().partial_fit(X, y, classes=["a", "b"])
    with pytest.raises(ValueError, match="widths"):
        MLPClassifier(max_iter=1, warm_start=True).fit(X, y).set_params(hidden_layer_sizes=(5,)).fit(X, y)
    with pytest.raises(ValueError, match="counts"):
        MLPRegressor(loss="poisson").fit(X, -TARGETS["counts"])
    with pytest.raises(ValueError, match="activation"):
        MLPClassifier(activation="sigmoid").fit(X, y)
    assert not hasattr(MLPClassifier(solver="lbfgs"), "partial_fit")


def test_a_scikit_learn_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr("sklearn.__version__", "1.6.1")
    with pytest.raises(ImportError, match="1.7, not 1.6.1: pip install -U scikit-learn"):
        importlib.reload(tn.estimators)
