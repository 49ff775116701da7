"""The condition that makes a window abnormal, for classifiers and detectors."""

from collections.abc import Mapping, Sequence

import numpy as np

from sknl._core.alarm import IMMEDIATE_POLICY, POLICY, AlarmPolicy
from sknl._core.normal_label import get_normal_mask, make_normal_error
from sknl._core.parameters import validate_parameter


class AlarmCondition:
    """An alarm policy, bound to the classes or the score threshold of one model.

    `normal_masks` has one boolean array per label column, and is empty for a detector.
    A row with a failed sensor or without a prediction is abnormal.
    """

    def __init__(
        self,
        policy: AlarmPolicy,
        normal_masks: Sequence[np.ndarray],
        score_threshold: float | None,
    ) -> None:
        self.policy = policy
        self._score_threshold = score_threshold or 0.0
        # The index after the last class is that of the invalid label.
        self._abnormal_tables = [np.append(~mask, True) for mask in normal_masks]
        if normal_masks:
            sizes = [len(mask) for mask in normal_masks]
            membership = np.repeat(np.eye(len(sizes)), sizes, axis=0)
            self._normal_matrix = membership * np.concatenate(normal_masks)[:, None]

    def find_abnormal_rows(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Evaluate the condition on the named outputs of a model."""
        is_abnormal = self._find_predicted_faults(outputs)
        # The model ignores a failed sensor, which may be the only one to show a fault.
        if "failed_sensors" in outputs:
            is_abnormal |= outputs["failed_sensors"].any(1)
        return is_abnormal

    def _find_predicted_faults(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        threshold = self.policy.threshold
        if not self._abnormal_tables:
            fault_scores = self._score_threshold - outputs["score"]
            return fault_scores > 0 if threshold is None else fault_scores >= threshold
        if threshold is not None:
            normal_probabilities = outputs["probabilities"] @ self._normal_matrix
            return 1 - normal_probabilities.min(1) >= threshold
        indices = outputs["class_indices"]
        is_abnormal = self._abnormal_tables[0][indices[:, 0]]
        for column, table in enumerate(self._abnormal_tables[1:], 1):
            is_abnormal |= table[indices[:, column]]
        return is_abnormal


def bind_alarm_policy(
    alarm: AlarmPolicy | None,
    normal: object,
    task_type: str,
    classes: Sequence[np.ndarray] = (),
    score_threshold: float | None = None,
) -> AlarmCondition | None:
    """Return the condition for a model, or None if it has no normal state.

    `normal` is one label, a list with one for each label column, or None. If `alarm`
    or `normal` is set, a model without a normal state raises ValueError.
    """
    validate_parameter("alarm", alarm, POLICY)
    is_requested = alarm is not None or normal is not None
    if task_type == "regression":
        if is_requested:
            raise ValueError(
                "alarm and normal apply to classifiers and detectors, not regressors."
            )
        return None
    labels = normal if isinstance(normal, list | tuple) else [normal] * len(classes)
    if len(labels) != len(classes):
        raise ValueError(
            f"normal must have one label for each of the {len(classes)} label "
            f"columns; got {normal!r}."
        )
    masks = []
    for column_classes, label in zip(classes, labels, strict=True):
        masks.append(get_normal_mask(column_classes.tolist(), label))
        if not masks[-1].any():
            if is_requested:
                raise make_normal_error(column_classes.tolist(), label)
            return None
    if masks and alarm and alarm.threshold is not None and not 0 < alarm.threshold <= 1:
        raise ValueError(
            "The alarm threshold of a classifier is a probability above 0 and at most "
            f"1; got threshold={alarm.threshold}."
        )
    return AlarmCondition(alarm or IMMEDIATE_POLICY, masks, score_threshold)
