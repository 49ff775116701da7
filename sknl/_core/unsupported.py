"""The outputs and warnings for rows with failed sensors, in estimators and exports.

A row is unsupported if so many of its sensors failed that it has no prediction.
"""

import warnings
from collections.abc import Sequence

import numpy as np

#: The value of each output in a row that is unsupported or not valid.
FILL_VALUES = {"probabilities": 0.0, "predictions": np.nan, "score": -np.inf}
_MAX_LISTED_SENSORS = 10


class FailedSensorWarning(UserWarning):
    """Some readings were missing, frozen or implausible, and the model ignored them.

    See Also
    --------
    NLCNNClassifier.detect_failed_sensors : The failed sensors of each window.
    """


def get_invalid_label(classes: np.ndarray) -> str | int | float:
    """Return the label of a row without a diagnosis, which is not in `classes`."""
    labels = classes.tolist()
    if not isinstance(labels[0], str):
        return min(0, *labels) - 1
    invalid_label = "<invalid>"
    while invalid_label in labels:
        invalid_label = f"<{invalid_label}>"
    return invalid_label


def select_labels(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each row's most probable class, or the invalid label if all are zero.

    The result has the dtype of `classes`, widened if an invalid label requires it.
    """
    labels = classes[probabilities.argmax(1)]
    has_diagnosis = probabilities.any(1)
    if has_diagnosis.all():
        return labels
    invalid_label = np.array(get_invalid_label(classes))
    return np.where(has_diagnosis, labels, invalid_label)


def fill_unsupported_rows(
    name: str, values: np.ndarray, is_supported: np.ndarray
) -> np.ndarray:
    """Return the output `name` with ``FILL_VALUES[name]`` in the unsupported rows."""
    row_mask = is_supported.reshape(-1, *[1] * (values.ndim - 1))
    return np.where(row_mask, values, FILL_VALUES[name])


def warn_failed_sensors(
    failed_sensors: np.ndarray,
    is_supported: np.ndarray,
    sensor_names: Sequence[str] | None,
    stacklevel: int = 3,
) -> None:
    """Emit a FailedSensorWarning if the (rows, sensors) mask has a True entry.

    `stacklevel` counts from the caller, as in :func:`warnings.warn`.
    """
    indices = np.flatnonzero(failed_sensors.any(0)).tolist()
    if not indices:
        return
    names = [sensor_names[index] if sensor_names else index for index in indices]
    message = f"The sensors {names[:_MAX_LISTED_SENSORS]}"
    if len(names) > _MAX_LISTED_SENSORS:
        message += f" and {len(names) - _MAX_LISTED_SENSORS} more"
    message += (
        f" are missing, frozen or implausible in {failed_sensors.any(1).sum()} of "
        f"{len(failed_sensors)} rows, and were ignored there."
    )
    if unsupported_count := np.count_nonzero(~is_supported):
        message += (
            f" {unsupported_count} rows have too few working sensors and no prediction."
        )
    message += " detect_failed_sensors(X) returns the mask."
    warnings.warn(message, FailedSensorWarning, stacklevel=stacklevel + 1)
