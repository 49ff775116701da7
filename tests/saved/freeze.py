"""Write small models and exports in the current formats, with their predictions.

Run ``python -m tests.saved.freeze`` once for each new format version.
"""

import zipfile
from pathlib import Path

import numpy as np
from sklearn.base import is_regressor

import sknl
from sknl._persistence.archive import FORMAT_VERSION

METHOD_NAMES = ("predict", "predict_proba", "score_samples")


def make_training_windows():
    """Return disjoint windows of two sensors, their labels and a continuous target."""
    runs = np.random.default_rng(0).normal(50, 1, (8, 400, 2))
    runs[1::2, :, 0] += 1
    X, labels, _ = sknl.make_windows(
        runs, ["normal", "leak"] * 4, length=8, step=8, sensors=["flow", "level"]
    )
    return X, labels, np.asarray(X)[:, 0].mean(1) ** 2


def fit_models():
    """Yield the name of each estimator and solver, the fitted model and test input."""
    X, labels, quantity = make_training_windows()
    test_rows = np.asarray(X[::50])
    options = {"max_epochs": 2, "random_state": 0}
    encoder_options = {"n_filters": 4, "n_layers": 2}
    for encoder_type, head_type in [
        (sknl.NLCNNClassifier, sknl.HBFNClassifier),
        (sknl.NLCNNRegressor, sknl.HBFNRegressor),
    ]:
        y = (quantity if is_regressor(encoder_type()) else labels)[::8]
        for solver in ("auto", "gradient", "closed_form"):
            backbone = encoder_type(**encoder_options, **options)
            for model in (
                encoder_type(solver=solver, **encoder_options, **options),
                head_type(solver=solver, n_neurons=4, backbone=backbone, **options),
            ):
                yield (
                    f"{type(model).__name__}_{solver}",
                    model.fit(X[::8], y),
                    test_rows,
                )
    detector = sknl.NoveltyDetector(false_alarm_rate=0.05)
    yield "NoveltyDetector", detector.fit(X), test_rows


def compress_archive(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


if __name__ == "__main__":
    directory = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    directory.mkdir()  # An existing directory is frozen.
    for name, model, X in fit_models():
        sknl.save(model, directory / f"{name}.sknl")
        compress_archive(directory / f"{name}.sknl")
        sknl.to_onnx(model, directory / f"{name}.onnx")
        expected = {m: getattr(model, m)(X) for m in METHOD_NAMES if hasattr(model, m)}
        np.savez(directory / f"{name}.npz", X=X, **expected)
