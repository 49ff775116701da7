"""Runs the code blocks of the manual, and those of the guide of release 0.1.0."""

import re
import textwrap
from functools import wraps
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sknl
from sknl._estimators.network_estimator import NetworkEstimator
from tests.data import make_images

ROOT = Path(__file__).parent.parent
RELEASED_PROGRAMS = sorted((ROOT / "tests/saved/guide_0.1.0").glob("*.txt"))
BLOCK_PATTERN = re.compile(
    r"^\.\. code-block:: python\n((?:\n|   .*\n)+)|^```python\n((?s:.*?))^```", re.M
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.rst"))]
    if not {"_build", "gallery", "generated"} & set(page.relative_to(ROOT).parts)
    and BLOCK_PATTERN.search(page.read_text())
]

pytestmark = pytest.mark.filterwarnings("ignore::sknl.FailedSensorWarning")


def write_example_files():
    """Write the files that the pages assume the reader has."""
    rng = np.random.default_rng(0)
    batch = np.arange(600) // 100
    pd.DataFrame(
        {
            "timestamp": pd.date_range("2026-01-01", periods=600, freq="s"),
            "batch": batch,
            "flow": rng.normal(50 - 3 * (batch % 2)),
            "level": rng.normal(size=600),
            "fault": np.where(batch % 2, "leak", "normal"),
        }
    ).to_csv("plant.csv", index=False)
    for name in ("normal", "leak"):
        np.save(f"{name}.npy", rng.normal(size=(100, 2)))
    for index, (image, label) in enumerate(zip(*make_images(), strict=True)):
        directory = Path("photos", ["cat", "dog"][label])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(directory / f"{index}.jpg")


@pytest.fixture(autouse=True)
def small_environment(tmp_path, monkeypatch):
    """Shrink the data and the training, and replace downloads and the cluster."""
    monkeypatch.chdir(tmp_path)
    write_example_files()
    simulate, fit = sknl.datasets.make_reactor_faults, NetworkEstimator.fit

    def simulate_few_runs(runs_per_fault=3, *args, **kwargs):
        return simulate(min(runs_per_fault, 3), *args, **kwargs)

    @wraps(fit)
    def fit_one_epoch(self, *args, **kwargs):
        if self.max_epochs == "auto":
            self.max_epochs = 1
        return fit(self, *args, **kwargs)

    monkeypatch.setattr(sknl.datasets, "make_reactor_faults", simulate_few_runs)
    monkeypatch.setattr(NetworkEstimator, "fit", fit_one_epoch)


def run_program(source, monkeypatch):
    if "convnext" in source:
        timm = pytest.importorskip("timm")
        create_model = timm.create_model
        monkeypatch.setattr(
            timm, "create_model", lambda *_, **__: create_model("test_resnet")
        )
    if "distributed" in source:
        monkeypatch.setattr("distributed.Client", lambda _: joblib.parallel_config())
        source = source.replace('backend="dask"', 'backend="threading"')
    # Worker processes would not see the shortened training.
    with joblib.parallel_config(backend="threading"):
        exec(compile(source, "<guide>", "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_blocks_run(page, monkeypatch):
    blocks = map("".join, BLOCK_PATTERN.findall(page.read_text()))
    run_program("\n".join(map(textwrap.dedent, blocks)), monkeypatch)


@pytest.mark.parametrize("program", RELEASED_PROGRAMS, ids=lambda path: path.stem)
def test_released_guide_runs_unchanged(program, monkeypatch):
    run_program(program.read_text(), monkeypatch)
