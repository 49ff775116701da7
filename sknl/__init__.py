"""Estimators that learn their own nonlinearity and deploy through ONNX."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Names load on first use, so that importing OnnxClassifier does not import torch.
_MODULE_BY_NAME = {
    "AlarmPolicy": "sknl._core.alarm",
    "Diagnosis": "sknl._runtime.monitor",
    "ExpAugmenter": "sknl._estimators.exp_augmenter",
    "FailedSensorWarning": "sknl._core.unsupported",
    "FlipAugmenter": "sknl._estimators.flip_augmenter",
    "HBFNClassifier": "sknl._estimators.hbfn_classifier",
    "HBFNRegressor": "sknl._estimators.hbfn_regressor",
    "LiveMonitor": "sknl._runtime.monitor",
    "NLCNNClassifier": "sknl._estimators.nlcnn_classifier",
    "NLCNNRegressor": "sknl._estimators.nlcnn_regressor",
    "NoveltyDetector": "sknl._estimators.novelty_detector",
    "OnnxClassifier": "sknl._runtime.predictors",
    "OnnxDetector": "sknl._runtime.predictors",
    "OnnxRegressor": "sknl._runtime.predictors",
    "Pipeline": "sknl._estimators.pipeline",
    "WindowSplit": "sknl._windows.split",
    "Windows": "sknl._core.windows",
    "load": "sknl._persistence.archive",
    "load_onnx": "sknl._runtime.predictors",
    "make_windows": "sknl._windows.make",
    "save": "sknl._persistence.archive",
    "split_windows": "sknl._windows.split",
    "to_onnx": "sknl._export.to_onnx",
}
_SUBMODULES = ("datasets", "inspection", "metrics", "nn", "plot")

__all__ = [
    "AlarmPolicy",
    "Diagnosis",
    "ExpAugmenter",
    "FailedSensorWarning",
    "FlipAugmenter",
    "HBFNClassifier",
    "HBFNRegressor",
    "LiveMonitor",
    "NLCNNClassifier",
    "NLCNNRegressor",
    "NoveltyDetector",
    "OnnxClassifier",
    "OnnxDetector",
    "OnnxRegressor",
    "Pipeline",
    "WindowSplit",
    "Windows",
    "load",
    "load_onnx",
    "make_windows",
    "save",
    "split_windows",
    "to_onnx",
]

if TYPE_CHECKING:
    from sknl._core.alarm import AlarmPolicy
    from sknl._core.unsupported import FailedSensorWarning
    from sknl._core.windows import Windows
    from sknl._estimators.exp_augmenter import ExpAugmenter
    from sknl._estimators.flip_augmenter import FlipAugmenter
    from sknl._estimators.hbfn_classifier import HBFNClassifier
    from sknl._estimators.hbfn_regressor import HBFNRegressor
    from sknl._estimators.nlcnn_classifier import NLCNNClassifier
    from sknl._estimators.nlcnn_regressor import NLCNNRegressor
    from sknl._estimators.novelty_detector import NoveltyDetector
    from sknl._estimators.pipeline import Pipeline
    from sknl._export.to_onnx import to_onnx
    from sknl._persistence.archive import load, save
    from sknl._runtime.monitor import Diagnosis, LiveMonitor
    from sknl._runtime.predictors import (
        OnnxClassifier,
        OnnxDetector,
        OnnxRegressor,
        load_onnx,
    )
    from sknl._windows.make import make_windows
    from sknl._windows.split import WindowSplit, split_windows


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return import_module(f"sknl.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'sknl' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
