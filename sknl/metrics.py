"""Measures of fault diagnosis."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from tabulate import tabulate

from sknl._core.alarm import POLICY, AlarmPolicy
from sknl._core.labels import (
    is_missing,
    normalize_label,
    to_label_array,
    validate_labels,
)
from sknl._core.normal_label import get_normal_mask, make_normal_error
from sknl._core.parameters import COUNT, validate_parameter
from sknl._core.time import get_gap_limit, parse_timestamp, to_seconds
from sknl._core.windows import Windows

__all__ = ["DiagnosisReport", "diagnosis_report"]

_SECONDS_PER_HOUR = 3600


class DiagnosisReport(dict[Hashable, dict[str, float]]):
    """The measures of each fault and then of ``"overall"``. It prints as a table.

    See Also
    --------
    diagnosis_report : Compute a report.
    """

    def __str__(self) -> str:
        headers = ["fault", *(key.replace("_", " ") for key in self["overall"])]
        rows = [[str(fault), *measures.values()] for fault, measures in self.items()]
        return tabulate(rows, headers, floatfmt=".3f", disable_numparse=[0])


def diagnosis_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    normal: object = None,
    k: int = 1,
    time: ArrayLike | None = None,
    alarm: AlarmPolicy | None = None,
    y_score: ArrayLike | None = None,
) -> DiagnosisReport:
    """Report how often, how accurately and how soon faults raise an alarm.

    An episode is a sequence of consecutive windows with one fault in one run. Labels
    that differ only in case or surrounding whitespace are the same label.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        The true state of each window.
    y_pred : array-like of shape (n,)
        The predicted state. For a detector, pass ``detector.predict(X) == -1``.
    groups : array-like of shape (n,), default=None
        The run of each window. By default there is one run, or ``time.run``.
    normal : label, default=None
        The label of normal operation; by default "normal", or 0 among numbers.
    k : int, default=1
        The number of consecutive faulty predictions that raise an alarm. It is short
        for ``alarm=AlarmPolicy(on_delay=k, off_delay=1)``.
    time : array-like of shape (n,) or Windows, default=None
        Each window's time, such as ``X.time`` or ``X.start``, which orders the rows
        and is the unit of the delay (seconds for datetimes). Passing the windows ``X``
        uses ``X.time``, or else ``X.start``. By default it is the row index.
    alarm : AlarmPolicy or None, default=None
        The policy to evaluate, in place of `k`.
    y_score : array-like of shape (n,), default=None
        The fault score of each window, which a policy with a threshold requires: one
        minus the probability of the normal class, or minus ``decision_function``.

    Returns
    -------
    DiagnosisReport
        For each fault and for ``"overall"``, these measures; NaN where undefined.

        - ``detection_rate``: the fraction of its windows with the alarm on.
        - ``correct_diagnosis_rate``: the fraction with the alarm on and this fault
          predicted. It is NaN for a detector whose predictions name no fault.
        - ``false_alarm_rate``: the fraction of normal windows with the alarm on and,
          except overall, this fault predicted. During an off-delay the prediction is
          normal, so those windows count only overall.
        - ``detection_delay``: the mean time from an episode's first window to its
          first window with the alarm on, over the episodes that have one.
        - ``missed`` and ``episodes``: the episodes that have none, and all episodes.
        - ``alarms``: how many times the alarm turned on during its episodes.
        - ``false_alarms``: how many times it turned on during normal operation.
        - ``false_alarms_per_hour``: that count per hour of normal operation, if
          `time` holds datetimes or timedeltas.

    See Also
    --------
    sknl.AlarmPolicy : The on-delay, off-delay and threshold of an alarm.
    sknl.plot.DiagnosisDisplay : Plot the diagnosis of one run.

    Examples
    --------
    >>> from sknl.metrics import diagnosis_report
    >>> report = diagnosis_report([0, 0, 4, 4, 4, 4], [0, 4, 0, 0, 7, 4])
    >>> report[4]["detection_rate"], report[4]["detection_delay"]
    (0.5, 2.0)
    """
    policy = _resolve_policy(alarm, k, y_score)
    if isinstance(time, Windows):
        groups = time.run if groups is None else groups
        time = time.start if time.time is None else time.time
    check_consistent_length(y_true, y_pred, groups, time, y_score)
    faults, true, predicted, is_detection = _encode_labels(y_true, y_pred, normal)
    is_abnormal = predicted != 0
    if policy.threshold is not None:
        scores = check_array(y_score, ensure_2d=False, ensure_all_finite=False)
        is_abnormal = ~(column_or_1d(scores) < policy.threshold)
    runs = np.zeros(len(true), int)
    if groups is not None:
        runs = np.unique(np.asarray(groups), return_inverse=True)[1]
    seconds, has_time_unit = (None, False) if time is None else _read_times(time)
    is_on = policy.compute_alarms(is_abnormal, runs, seconds)

    order = np.lexsort([runs] if seconds is None else [seconds, runs])
    timestamps = np.arange(len(true)) if seconds is None else seconds[order]
    is_run_start = np.diff(runs[order], prepend=-1) != 0
    true, predicted, is_on = true[order], predicted[order], is_on[order]
    hours = np.nan
    if has_time_unit:
        hours = _sum_normal_time(true, timestamps, is_run_start) / _SECONDS_PER_HOUR
    columns = _compute_measures(
        len(faults), true, predicted, is_on, timestamps, is_run_start, hours
    )
    if is_detection:
        columns["correct_diagnosis_rate"][:] = np.nan
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    measures = [dict(zip(columns, row, strict=True)) for row in rows]
    return DiagnosisReport(zip([*faults, "overall"], measures, strict=True))


def _resolve_policy(alarm: AlarmPolicy | None, k: int, y_score: object) -> AlarmPolicy:
    validate_parameter("k", k, COUNT)
    validate_parameter("alarm", alarm, POLICY)
    if alarm is not None and k != 1:
        raise ValueError(f"Pass either k or alarm; got k={k} and alarm={alarm}.")
    policy = alarm or AlarmPolicy(on_delay=k, off_delay=1)
    if (policy.threshold is None) != (y_score is None):
        raise ValueError(
            "y_score and the threshold of alarm require each other; got threshold="
            f"{policy.threshold} and {'no ' * (y_score is None)}y_score."
        )
    return policy


def _compute_measures(
    fault_count: int,
    true: np.ndarray,
    predicted: np.ndarray,
    is_on: np.ndarray,
    timestamps: np.ndarray,
    is_run_start: np.ndarray,
    normal_hours: float,
) -> dict[str, np.ndarray]:
    """Return each measure for the fault codes 1 to `fault_count`, and then overall."""

    def sum_by_fault(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = np.bincount(codes, weights, fault_count + 2)[1 : fault_count + 1]
        return np.append(sums, weights.sum())

    def count_by_fault(codes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return sum_by_fault(codes, mask).astype(int)

    is_faulty = true != 0
    turns_on = is_on & (is_run_start | ~np.roll(is_on, 1))
    starts = np.flatnonzero(is_run_start | (np.diff(true, prepend=-1) != 0))
    first_alarms = np.minimum.reduceat(np.where(is_on, timestamps, np.inf), starts)
    delays = first_alarms - timestamps[starts]
    is_episode, episode_codes = is_faulty[starts], true[starts]
    is_detected = is_episode & np.isfinite(delays)
    window_counts = count_by_fault(true, is_faulty)
    false_alarms = count_by_fault(predicted, turns_on & ~is_faulty)
    is_correct = is_on & is_faulty & (predicted == true)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "detection_rate": count_by_fault(true, is_on & is_faulty) / window_counts,
            "correct_diagnosis_rate": count_by_fault(true, is_correct) / window_counts,
            "false_alarm_rate": count_by_fault(predicted, is_on & ~is_faulty)
            / np.sum(~is_faulty),
            "detection_delay": sum_by_fault(
                episode_codes, np.where(is_detected, delays, 0)
            )
            / count_by_fault(episode_codes, is_detected),
            "missed": count_by_fault(episode_codes, is_episode & ~is_detected),
            "episodes": count_by_fault(episode_codes, is_episode),
            "alarms": count_by_fault(true, turns_on & is_faulty),
            "false_alarms": false_alarms,
            "false_alarms_per_hour": false_alarms / (normal_hours or np.nan),
        }


def _sum_normal_time(
    true: np.ndarray, timestamps: np.ndarray, is_run_start: np.ndarray
) -> float:
    """Return the seconds of normal operation. A gap counts as one typical step."""
    steps = np.diff(timestamps, prepend=timestamps[0])
    inner_steps = steps[~is_run_start]
    if not inner_steps.size:
        return np.nan
    is_regular = ~is_run_start & (steps <= get_gap_limit(None, inner_steps))
    return float(np.where(is_regular, steps, np.median(inner_steps))[true == 0].sum())


def _encode_labels(
    y_true: ArrayLike, y_pred: ArrayLike, normal: object
) -> tuple[list[Hashable], np.ndarray, np.ndarray, bool]:
    """Return the sorted faults, and both arrays as codes: 0 normal, i + 1 fault i.

    A detector's prediction names no fault, and gets the code after the last fault. The
    last result is whether `y_pred` holds such predictions.
    """
    true, predicted = _read_labels(y_true, "y_true"), _read_labels(y_pred, "y_pred")
    true_labels, predicted_labels = set(true), set(predicted)
    is_text = bool(true) and isinstance(true[0], str)
    is_detection = bool(predicted) and isinstance(predicted[0], bool)
    is_detection &= not (true_labels <= {0, 1} and normal in (None, 0))
    is_detection &= not (bool(true) and isinstance(true[0], bool))
    if not true or (is_text != isinstance(predicted[0], str) and not is_detection):
        raise ValueError(
            "y_true and y_pred must hold labels, both text or both numbers. For a "
            "detector, pass y_pred=detector.predict(X) == -1."
        )
    labels = sorted(true_labels if is_detection else true_labels | predicted_labels)
    is_normal = get_normal_mask(labels, normal)
    # Normal operation may be absent from the data if `normal` names its label.
    if not is_normal.any() and (
        normal is None
        or isinstance(normal, str) != is_text
        or get_normal_mask(labels, "normal").any()
    ):
        raise make_normal_error(labels, normal)
    code_by_key: dict[object, int] = {}
    code_by_label: dict[object, int] = {}
    faults: list[Hashable] = []
    for label, label_is_normal in zip(labels, is_normal.tolist(), strict=True):
        key = normalize_label(label)
        if not label_is_normal and key not in code_by_key:
            faults.append(label)
            code_by_key[key] = len(faults)
        code_by_label[label] = code_by_key.get(key, 0)
    if "overall" in faults:
        raise ValueError("A fault is named 'overall', as the report's last row is.")
    true_codes = np.array([code_by_label[label] for label in true])
    if is_detection:
        return faults, true_codes, np.array(predicted) * (len(faults) + 1), True
    predicted_codes = np.array([code_by_label[label] for label in predicted])
    is_signed = -1 in predicted_labels - true_labels and predicted_labels <= {-1, 1}
    if is_signed and predicted_codes.all() and not true_codes.all():
        raise ValueError(
            "y_pred holds only 1 and -1, as from a detector. Pass "
            "y_pred=detector.predict(X) == -1."
        )
    return faults, true_codes, predicted_codes, False


def _read_labels(y: ArrayLike, name: str) -> list[str | float]:
    labels = column_or_1d(to_label_array(y))
    validate_labels(labels, name)
    return labels.tolist()


def _read_times(time: ArrayLike) -> tuple[np.ndarray, bool]:
    """Return `time` as floats, and whether they are known to be seconds."""
    values = to_label_array(time)
    if (missing_mask := is_missing(values)).any():
        raise ValueError(f"`time` has no value in row {missing_mask.argmax()}.")
    if values.dtype.kind in "OU":
        return np.array(list(map(parse_timestamp, values.tolist()))), True
    if values.dtype.kind in "Mm":  # Subtracting first keeps sub-microsecond digits.
        return to_seconds(values - values.min()), True
    return values.astype(float), False
