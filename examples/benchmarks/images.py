"""HBFNClassifier on CIFAR-10 and on dogs and cats, and on vectors beside an SVC.

python examples/benchmarks/images.py DIRECTORY [--only heads|backbones]

DIRECTORY holds cifar10/ and dogs_cats/, each with train/CLASS/ and test/CLASS/.
It needs the images extra, and downloads VGG-16 and ConvNeXt.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import SEEDS, load_or_measure, print_results, time_call
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sknl import HBFNClassifier
from sknl.datasets import load_image_folder

VGG, CONVNEXT = "vgg16.tv_in1k", "convnext_tiny.in12k_ft_in1k"
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("--only", choices=["heads", "backbones"])


@cache
def load_images(name, size):
    """Return the training set, shuffled so that any prefix is a random sample."""
    directory = parser.parse_args().directory / name
    X, y = load_image_folder(directory / "train", size)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order], *load_image_folder(directory / "test", size)


@cache
def load_vgg_features():
    file = Path(__file__).parent / "results" / "vgg16_32px.npz"
    if not file.exists():
        X, y, X_test, y_test = load_images("cifar10", 32)
        model = HBFNClassifier(backbone=VGG, image_size=32).fit(X[:50], y[:50])
        np.savez(file, model.features(X), y, model.features(X_test), y_test)
    with np.load(file) as arrays:
        return list(arrays.values())


def measure_model(model, data, row_count=None):
    X, y, X_test, y_test = data()
    result = {"fit s": time_call(model.fit, X[:row_count], y[:row_count])}
    result["predict s"] = time_call(
        lambda: result.update(accuracy=model.score(X_test, y_test))
    )
    if isinstance(model, HBFNClassifier):
        parameters = list(model.net_.module_.head.parameters())
        result["parameters"] = sum(parameter.numel() for parameter in parameters)
        result["tuned"] = sum(
            parameter.numel() for parameter in parameters if parameter.requires_grad
        )
    return result


def cross_validate(model, loader):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return {
        "accuracy": cross_val_score(model, *loader(return_X_y=True), cv=folds).mean()
    }


def measure_online_rate(rows_per_call, rows):
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=rows + 1000)
    X = rng.normal(size=(10, 64))[y] + 2 * rng.normal(size=(len(y), 64))
    model = HBFNClassifier(n_neurons=32).partial_fit(X[:1000], y[:1000], range(10))
    calls = [slice(i, i + rows_per_call) for i in range(1000, len(y), rows_per_call)]
    return {
        "rows/s": rows / sum(time_call(model.partial_fit, X[c], y[c]) for c in calls)
    }


def report_result(name, function, *args):
    print_results(name, [load_or_measure("images", name, function, *args)])


def report_heads():
    report_result("Online, 1,000 rows a call", measure_online_rate, 1000, 20_000)
    report_result("Online, 1 row a call", measure_online_rate, 1, 1000)
    svc, default = (
        make_pipeline(StandardScaler(), SVC()),
        HBFNClassifier(random_state=0),
    )
    for name, model in [("HBFN", default), ("SVC", svc)]:
        for loader in (
            datasets.load_digits,
            datasets.load_breast_cancer,
            datasets.load_wine,
        ):
            report_result(f"{name}, {loader.__name__}", cross_validate, model, loader)
        report_result(
            f"{name}, 20,000 VGG features",
            measure_model,
            model,
            load_vgg_features,
            20_000,
        )
    for seed in SEEDS:
        report_result(
            f"HBFN {seed}, VGG features",
            measure_model,
            HBFNClassifier(random_state=seed),
            load_vgg_features,
        )
    for peer in (
        LogisticRegression(max_iter=300),
        MLPClassifier(early_stopping=True, random_state=0),
    ):
        report_result(
            f"{type(peer).__name__}, VGG features",
            measure_model,
            make_pipeline(StandardScaler(), peer),
            load_vgg_features,
        )
    for n_neurons in (32, 64, 128, 256, 512):
        for tune in ("weights", "all"):
            model = HBFNClassifier(n_neurons=n_neurons, tune=tune, random_state=0)
            report_result(
                f"{n_neurons} neurons, tune={tune}",
                measure_model,
                model,
                load_vgg_features,
            )


def report_backbones():
    for backbone, name, loaded, row_count in [
        (VGG, "dogs_cats", 128, None),
        (CONVNEXT, "cifar10", 32, 5000),
    ]:
        model = HBFNClassifier(backbone=backbone, random_state=0)
        report_result(
            f"{backbone} on {name}",
            measure_model,
            model,
            partial(load_images, name, loaded),
            row_count,
        )


if __name__ == "__main__":
    for name, part in [("heads", report_heads), ("backbones", report_backbones)]:
        if parser.parse_args().only in (None, name):
            part()
