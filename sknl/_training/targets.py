"""Validation and encoding of labels, regression targets and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sknl._core.containers import Rows
from sknl._core.conversion import to_frame, to_numeric_array
from sknl._core.labels import to_label_array, validate_labels
from sknl._core.windows import Windows
from sknl._training.dataset import WeightedDataset

TaskType = Literal["classification", "regression", "novelty"]
ClassWeight = Mapping[object, float] | Sequence[Mapping[object, float]] | str | None

# Integer labels are tested for being a quantity from this many distinct values on.
_MIN_QUANTITY_VALUE_COUNT = 100


@dataclass(frozen=True)
class TargetSpec:
    """The form of y in training.

    Attributes
    ----------
    column_count : int
        The number of target columns; 0 for novelty detection.
    classes : tuple of ndarray
        The sorted labels of each column; empty unless the task is classification.
    names : tuple of str or None
    is_multi_output : bool
        Whether y and the predictions have two axes.
    """

    task_type: TaskType
    column_count: int = 0
    classes: tuple[np.ndarray, ...] = ()
    names: tuple[str, ...] | None = None
    is_multi_output: bool = False


@dataclass(frozen=True)
class TargetColumns:
    """Validated y: one array per column, and the names if y is a frame or series."""

    columns: tuple[np.ndarray, ...]
    names: tuple[str, ...] | None
    is_multi_output: bool


def read_targets(
    y: ArrayLike | None, row_count: int | None, task_type: TaskType, name: str = "y"
) -> TargetColumns:
    """Validate the labels or regression targets `y`, which have `row_count` rows."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None."
        )
    is_classification = task_type == "classification"
    names, columns, is_multi_output = None, [], True
    if (frame := to_frame(y)) is not None:
        if all(isinstance(column, str) for column in frame.columns):
            names = tuple(frame.columns)
        columns = [column.to_native() for column in frame.iter_columns()]
    else:
        array = to_label_array(y) if is_classification else to_numeric_array(y, name)
        if array.ndim not in (1, 2) or not array.T.shape[0] * array.ndim:
            raise ValueError(
                f"{name} must have shape (n,) or (n, targets); got {array.shape}."
            )
        is_multi_output = array.ndim == 2
        columns = list(array.T) if is_multi_output else [array]
        series_name = getattr(y, "name", None)
        names = (series_name,) if series_name and isinstance(series_name, str) else None
    if row_count is not None and len(columns[0]) != row_count:
        raise ValueError(
            f"There are {row_count} rows, but {name} has {len(columns[0])} entries."
        )
    if not is_classification:
        values = [to_numeric_array(c, name).astype(np.float64) for c in columns]
        assert_all_finite(np.array(values), input_name=name)
        return TargetColumns(tuple(values), names, is_multi_output)
    if is_multi_output and len(columns) == 1:
        column_or_1d(np.zeros((1, 1)), warn=True)
    labels = [_read_label_column(c, name, len(columns) > 1) for c in columns]
    return TargetColumns(tuple(labels), names, len(columns) > 1)


def describe_targets(
    targets: TargetColumns, task_type: TaskType, rows: Rows
) -> TargetSpec:
    """Return the specification of `targets`, with the classes that they contain."""
    classes: tuple[np.ndarray, ...] = ()
    if task_type == "classification":
        classes = tuple(np.unique(column) for column in targets.columns)
    for labels in classes:
        if len(labels) < 2:
            raise ValueError(
                "A classifier needs two classes, but there is only 1 class: "
                f"{labels.tolist()}. NoveltyDetector learns from healthy data alone."
            )
    column_count = len(targets.columns)
    names = targets.names or getattr(rows, "target_names", None)
    names = names if names and len(names) == column_count else None
    return TargetSpec(task_type, column_count, classes, names, targets.is_multi_output)


def refuse_quantity_labels(targets: TargetColumns, rows: Rows) -> None:
    """Raise ValueError if a label column is a quantity, such as a remaining life."""
    for labels in targets.columns:
        if labels.dtype.kind not in "iuf":
            continue
        if len(values := np.unique(labels)) < _MIN_QUANTITY_VALUE_COUNT:
            continue
        if isinstance(rows, Windows):
            order = np.lexsort([rows.start, rows.run])
            changes = np.diff(labels[order].astype(float))
            changes = changes[np.diff(rows.run[order]) == 0]
            is_monotonic = max(np.mean(changes > 0), np.mean(changes < 0)) > 0.3
        else:  # Class indices are often generated in ascending order.
            changes = np.diff(labels.astype(float))
            is_monotonic = np.mean(changes < 0) > 0.3 and np.mean(changes > 0) < 0.1
        if is_monotonic:
            raise ValueError(
                f"y holds {len(values)} distinct numbers that change steadily from row "
                "to row, so it is a quantity and not a class. Use NLCNNRegressor or "
                "HBFNRegressor, or convert y to strings if the values are classes."
            )


def build_dataset(
    rows: Rows,
    targets: TargetColumns,
    spec: TargetSpec,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
) -> WeightedDataset:
    """Encode `targets`, combine the weights, and omit the rows of weight zero."""
    if len(targets.columns) != spec.column_count:
        raise ValueError(
            f"y has {len(targets.columns)} column(s), but the model was fitted on "
            f"{spec.column_count}."
        )
    if spec.column_count > 1 and spec.names and targets.names not in (None, spec.names):
        raise ValueError(f"y has the columns {targets.names}; expected {spec.names}.")
    weights = _read_sample_weight(sample_weight, len(rows))
    columns, strata = list(targets.columns), None
    if spec.classes:
        columns = list(map(_encode_labels, columns, spec.classes))
        weights = _apply_class_weight(weights, columns, spec.classes, class_weight)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "sample_weight and class_weight must be finite and not negative."
        )
    index = np.flatnonzero(weights)
    encoded = np.stack(columns, 1)[index]
    if spec.classes:
        strata = compute_strata(encoded)
    return WeightedDataset(rows, index, encoded, weights[index], strata)


def compute_strata(class_indices: np.ndarray) -> np.ndarray:
    """Return one integer per distinct row of (rows, label columns)."""
    if class_indices.shape[1] == 1:
        return class_indices[:, 0]
    return np.unique(class_indices, axis=0, return_inverse=True)[1].ravel()


def _read_label_column(column: ArrayLike, name: str, infer_dtype: bool) -> np.ndarray:
    labels = to_label_array(column)
    validate_labels(labels, name)
    if infer_dtype and labels.dtype == object and not isinstance(labels[0], str):
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name=name)
        if (labels % 1).any():
            raise ValueError(
                f"Unknown label type: continuous. {name} holds fractions, so it is a "
                "quantity and not a class. Use NLCNNRegressor or HBFNRegressor."
            )
    elif labels.dtype.kind not in "biuU":
        # Repeating the distinct labels avoids the warning about too many classes.
        check_classification_targets(np.repeat(np.unique(labels), 2))
    return labels


def _encode_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if not (is_known := np.isin(labels, classes)).all():
        raise ValueError(
            f"The label {labels[~is_known].tolist()[0]!r} is not among the model's "
            f"classes, {classes.tolist()}."
        )
    return np.searchsorted(classes, labels)


def _read_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray:
    weights = np.array(1 if sample_weight is None else sample_weight, float)
    if weights.shape not in ((), (row_count,)):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, expected {(row_count,)}."
        )
    return np.full(row_count, weights)


def _apply_class_weight(
    weights: np.ndarray,
    columns: list[np.ndarray],
    classes: tuple[np.ndarray, ...],
    class_weight: ClassWeight,
) -> np.ndarray:
    """Multiply `weights` by the class weight of every label column."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str):
        totals = [np.bincount(column, weights)[column] for column in columns]
        return weights / np.prod(np.where(np.array(totals) > 0, totals, 1), axis=0)
    mappings = [class_weight] if isinstance(class_weight, Mapping) else class_weight
    if len(mappings) != len(columns):
        raise ValueError(
            f"class_weight needs a list of {len(columns)} dicts, one per column of y."
        )
    for mapping, column, labels in zip(mappings, columns, classes, strict=True):
        # A fold may lack a class, so an unknown key is an error only if one is missing.
        keys, present = set(mapping), set(labels.tolist())
        if keys - present and present - keys:
            raise ValueError(
                f"class_weight has the keys {keys - present}, which are not "
                "classes of y."
            )
        factors = np.array([mapping.get(label, 1) for label in labels.tolist()])
        weights = weights * factors[column]
    return weights
