"""Choosing the architecture and the regularisation gives one answer, however the work is spread."""

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from tinygrad_nn import datasets
from tinygrad_nn.estimators import MLPClassifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def search(n_jobs):
    mlp = MLPClassifier(activation="tanh", batch_size=16, learning_rate_init=0.03, max_iter=80, random_state=0)
    grid = {"hidden_layer_sizes": [(1,), (12,)], "alpha": [1e-4, 30]}
    return GridSearchCV(mlp, grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(*datasets.circles(300, seed=0))


@pytest.fixture(scope="module")
def serial():
    return search(n_jobs=None)


def assert_same(found, serial):
    assert found.best_params_ == serial.best_params_ == {"alpha": 1e-4, "hidden_layer_sizes": (12,)}
    assert found.best_score_ > 0.95
    np.testing.assert_array_equal(found.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_parallel_search_finds_what_a_serial_one_does(backend, serial):
    with joblib.parallel_config(backend):
        assert_same(search(n_jobs=2), serial)


def test_a_search_on_a_dask_cluster_finds_what_a_serial_one_does(serial, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            assert_same(search(n_jobs=-1), serial)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
