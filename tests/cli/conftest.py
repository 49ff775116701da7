"""One fitted export per task, shared by all tests of the command line."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest

import sknl
from tests.cli.logs import make_log, make_long_log, run_sknl, write_log

#: The default ensemble takes several times as long to export.
SMALL_NETWORK = {"solver": "gradient", "n_filters": 8, "n_layers": 1, "max_epochs": 25}


def fit_export(directory, logs, options):
    paths = [write_log(directory / f"{i}.csv", log) for i, log in enumerate(logs)]
    model, report = directory / "model.onnx", directory / "report.html"
    with (
        mock.patch(
            "sknl.NLCNNClassifier", partial(sknl.NLCNNClassifier, **SMALL_NETWORK)
        ),
        mock.patch(
            "sknl.NLCNNRegressor", partial(sknl.NLCNNRegressor, **SMALL_NETWORK)
        ),
    ):
        result = run_sknl(
            "fit", *paths, *options.split(), "--output", model, "--report", report
        )
    assert result.status == 0, result.stderr
    return SimpleNamespace(path=model, page=report.read_text("utf-8"), result=result)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    options = "--label fault --time timestamp --length 4s --step 2 --off-delay 10s"
    return fit_export(
        tmp_path_factory.mktemp("classifier"), map(make_log, range(3)), options
    )


@pytest.fixture(scope="session")
def regressor(tmp_path_factory):
    options = "--target quality --tag variable --value value --period 1s --length 4"
    return fit_export(
        tmp_path_factory.mktemp("regressor"), map(make_long_log, range(3)), options
    )


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    logs = [make_log(seed, 1200).query("fault == 'Normal'") for seed in range(4)]
    options = "--ignore timestamp fault --length 4 --missing hold --off-delay 5"
    return fit_export(tmp_path_factory.mktemp("detector"), logs, options)
