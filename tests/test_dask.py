import joblib
import numpy as np
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from sknl import ExpAugmenter, NLCNNClassifier, Pipeline, WindowSplit, make_windows
from sknl.datasets import make_reactor_faults


def test_cluster_scores_equal_serial_scores():
    data = make_reactor_faults(runs_per_fault=2, n_samples=60)
    X, y, groups = make_windows(data.runs, data.labels, length=16)
    model = Pipeline(
        [ExpAugmenter(random_state=0), NLCNNClassifier(max_epochs=1, random_state=0)]
    )
    grid = {"nlcnnclassifier__n_filters": [4, 8]}
    search = GridSearchCV(
        model, grid, cv=WindowSplit(2), scoring="neg_log_loss", refit=False
    )
    serial = search.fit(X, y, groups=groups).cv_results_["mean_test_score"]
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        search.set_params(n_jobs=-1).fit(X, y, groups=groups)
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(task_counts.values()) > 0
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], serial)
