"""Held-out scores of a model and of simple baselines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknl import Windows
from sknl._cli.training_data import get_columns

#: The baselines train on at most this many windows.
MAX_BASELINE_ROWS = 20_000
#: The number of windows that are in memory at once.
BATCH_SIZE = 256
#: The description of the test set names at most this many runs or blocks.
MAX_LISTED_BLOCKS = 20
#: A score must be this much below the linear baseline to give a warning.
SCORE_TOLERANCE = 0.01
#: A false alarm rate above this multiple of the requested one gives a warning.
MAX_FALSE_ALARM_RATIO = 3

_LINEAR_BASELINE = "baseline: linear on mean and deviation"

ScoreRow = dict[str, str | float]


@dataclass(frozen=True)
class Evaluation:
    """A model that was fitted without the test windows, and its results on them."""

    model: BaseEstimator
    X_train: Windows
    X_test: Windows
    y_train: np.ndarray | None
    y_test: np.ndarray | None
    predictions: np.ndarray

    def describe_test_set(self) -> str:
        """Return the size of the test set, and whether its runs are unseen."""
        runs = np.unique(self.X_test.run)
        if np.isin(runs, self.X_train.run).any():
            source = f"{len(runs)} run(s), with other parts of a run in training"
        else:
            source = f"{len(runs)} run(s) that the model has not seen"
        return f"{len(self.X_test)} windows of {source}"

    def describe_test_runs(self, groups: np.ndarray) -> str:
        """Return the held-out runs, with the sample range of each partial run.

        `groups` holds the run name of every window before the split.
        """
        X, names = self.X_test, []
        train_runs = set(self.X_train.run.tolist())
        is_boundary = (np.diff(X.run) != 0) | (np.diff(X.row_ids) != 1)
        for block in np.split(np.arange(len(X)), np.flatnonzero(is_boundary) + 1):
            name = str(groups[X.row_ids[block[0]]])
            if X.run[block[0]] in train_runs:
                first, last = X.start[block[0]] + 1, X.start[block[-1]] + X.shape[2]
                name += f" (samples {first} to {last})"
            names.append(name)
        text = ", ".join(names[:MAX_LISTED_BLOCKS])
        if len(names) > MAX_LISTED_BLOCKS:
            text += f" and {len(names) - MAX_LISTED_BLOCKS} more"
        return text

    def diagnose_scores(
        self, scores: list[ScoreRow], false_alarm_rate: float
    ) -> list[str]:
        """Return a warning for each poor score of the model in `scores`."""
        if self.y_test is None:
            rate = float(scores[0]["false alarm rate"])
            if rate <= MAX_FALSE_ALARM_RATIO * false_alarm_rate:
                return []
            return [
                f"The held-out false alarm rate is {rate:.3f}, but "
                f"{false_alarm_rate:g} was requested. Check that every row is healthy, "
                "and add runs that cover all operating conditions."
            ]
        messages = []
        metric = "balanced accuracy" if is_classifier(self.model) else "R2"
        values = {(row["column"], row["model"]): float(row[metric]) for row in scores}
        for column in self.X_test.target_names or ():
            score = values[column, type(self.model).__name__]
            baseline = values[column, _LINEAR_BASELINE]
            if score < 0:
                reference = "so the model is worse than the mean of the held-out values"
            elif score < baseline - SCORE_TOLERANCE:
                reference = f"below the linear baseline's {baseline:.3f}"
            else:
                continue
            messages.append(
                f"The held-out {metric} of {column!r} is {score:.3f}, {reference}. "
                "Add runs or change the sensors before you deploy this model."
            )
        return messages

    def compute_scores(self) -> list[ScoreRow]:
        """Return one row of scores per model and target column."""
        stride = -(-len(self.X_train) // MAX_BASELINE_ROWS)
        train = _summarize_windows(self.X_train[::stride])
        test = _summarize_windows(self.X_test)
        name = type(self.model).__name__
        if self.y_train is None or self.y_test is None:
            means = slice(self.X_test.shape[1])
            deviations = np.abs(
                StandardScaler().fit(train[:, means]).transform(test[:, means])
            )
            alarms = {
                name: self.predictions == -1,
                "baseline: a sensor's mean beyond 3 sigma": (deviations > 3).any(
                    axis=1
                ),
            }
            return [
                {"model": key, "false alarm rate": float(is_alarm.mean())}
                for key, is_alarm in alarms.items()
            ]
        has_classes = is_classifier(self.model)
        linear = RidgeClassifier() if has_classes else Ridge()
        baselines = {
            _LINEAR_BASELINE: make_pipeline(StandardScaler(), linear),
            "baseline: constant": DummyClassifier()
            if has_classes
            else DummyRegressor(),
        }
        score: Callable[[np.ndarray, np.ndarray], dict[str, float]]
        score = _score_labels if has_classes else _score_targets
        rows: list[ScoreRow] = []
        for column, y_train, y_test, predicted in zip(
            self.X_test.target_names or (),
            get_columns(self.y_train[::stride]),
            get_columns(self.y_test),
            get_columns(self.predictions),
            strict=True,
        ):
            results = {name: predicted}
            for key, baseline in baselines.items():
                results[key] = baseline.fit(train, y_train).predict(test)
            rows += [
                {"column": column, "model": key, **score(y_test, values)}
                for key, values in results.items()
            ]
        return rows


def _summarize_windows(X: Windows) -> np.ndarray:
    """Return the mean and standard deviation of every sensor, ignoring NaN."""
    parts = []
    for first in range(0, len(X), BATCH_SIZE):
        values = np.ma.masked_invalid(np.asarray(X[first : first + BATCH_SIZE], float))
        parts.append(np.ma.hstack([values.mean(axis=2), values.std(axis=2)]))
    features = np.ma.vstack(parts)
    return np.where(
        np.ma.getmaskarray(features), features.mean(axis=0).filled(0), features.data
    )


def _score_labels(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, float]:
    is_correct = y_true == y_pred
    recalls = [is_correct[y_true == label].mean() for label in np.unique(y_true)]
    return {"accuracy": is_correct.mean(), "balanced accuracy": float(np.mean(recalls))}


def _score_targets(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, float]:
    is_valid = np.isfinite(y_pred)  # NaN marks a window in which most sensors failed.
    y_true, y_pred = y_true[is_valid], y_pred[is_valid]
    return {
        "RMSE": root_mean_squared_error(y_true, y_pred),
        "R2": r2_score(y_true, y_pred),
    }
