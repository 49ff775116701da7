"""The detector that learns from healthy data alone."""

import copy
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from sklearn.base import OutlierMixin

from sknl._core import parameters
from sknl._core.containers import InputData, Ragged, Rows
from sknl._core.input_spec import Layout
from sknl._core.parameters import Constraint, RandomState
from sknl._core.validation import validate_fit_input
from sknl._estimators.base import Predictor
from sknl._estimators.state import FittedState
from sknl._models.detector import DetectorNetwork
from sknl._training.calibration import FALSE_ALARM_RATE, calibrate_on_rows
from sknl._training.detector_fit import fit_detector
from sknl._training.device import (
    DEVICE,
    is_device_available,
    resolve_device,
    use_torch_defaults,
)
from sknl._training.inference import evaluate_rows
from sknl._training.targets import TargetSpec
from sknl._windows.leakage import check_leakage, record_training_rows


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DetectorState(FittedState):
    """The state of a detector.

    `detector` stays on the CPU, so that a pickle opens on any machine. It is copied to
    `prediction_device` for each call, if that device exists.
    """

    detector: DetectorNetwork
    prediction_device: str

    @property
    def network(self) -> DetectorNetwork:
        return self.detector

    def compute_outputs(self, rows: Rows) -> dict[str, np.ndarray]:
        device = self.prediction_device
        if device == "cpu" or not is_device_available(device):
            return super().compute_outputs(rows)
        network = copy.deepcopy(self.detector).to(device)
        return evaluate_rows(
            network.compute_outputs, rows, network.max_batch_elements, device
        )


class NoveltyDetector(OutlierMixin, Predictor[DetectorState]):
    """Learn healthy operation, and flag the rows that depart from it.

    It takes windows (n, sensors, time) or vectors (n, d) in raw units, and needs no
    labels. It finds the operating modes, models the correlations and the dynamics of
    the sensors, and monitors the mean and the variance of the residuals. The alarm
    threshold is calibrated on runs or blocks that are held out in turn.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The fraction of new healthy rows that `predict` may flag, at most 0.5. With
        little training data the threshold errs towards fewer alarms.
    device : str, default="cpu"
        The device that scores rows: "cpu", "cuda", "cuda:N", or "auto" for CUDA if it
        is available. `fit` solves small linear systems, and always uses the CPU.
    random_state : int, generator or None, default=0
        Seeds the subsampling of large training sets.

    See Also
    --------
    HBFNClassifier : Diagnoses labelled faults, and flags unknown ones.
    make_windows : Cuts a log into windows.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import NoveltyDetector
    >>> X = np.random.default_rng(0).normal(size=(300, 4, 32))
    >>> detector = NoveltyDetector(false_alarm_rate=0.01).fit(X[:297])
    >>> X[299, 2] += 3  # An offset on sensor 2.
    >>> detector.predict(X[297:])
    array([ 1,  1, -1])
    >>> int(detector.compute_contributions(X[299:]).argmax())
    2
    """

    _constraints: ClassVar[dict[str, Constraint]] = {
        "false_alarm_rate": FALSE_ALARM_RATE,
        "device": DEVICE,
        "random_state": parameters.SEED,
    }

    def __init__(
        self,
        *,
        false_alarm_rate: float = 0.01,
        device: str = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.device = device
        self.random_state = random_state

    @property
    def offset_(self) -> float:
        """The score below which a row is novel."""
        return self.state_.detector.get_novelty_threshold()

    @property
    def n_modes_(self) -> int:
        """The number of operating modes found in the training data."""
        return self.state_.detector.scorer.config.mode_count

    def fit(self, X: InputData, y: object = None) -> Self:
        """Learn healthy operation. If it fails, a fitted model is unchanged.

        Parameters
        ----------
        X : array-like, DataFrame or Windows
            Healthy rows of shape (n, sensors, time) or (n, d). The rows of an array
            must be in order of time. They must hold as much data as five rows without
            overlap.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        parameters.validate_parameters(self, self._constraints)
        device = resolve_device(self.device)
        rows, spec = validate_fit_input(X, Layout.VECTOR)
        if isinstance(rows, Ragged) or spec.has_variable_length or spec.layout.is_image:
            raise ValueError(
                "NoveltyDetector requires vectors or windows of one length; got "
                f"X of shape {(len(rows), *spec.shape)}. Cut runs into windows with "
                "make_windows, and convert images to feature vectors."
            )
        record = record_training_rows(None, rows, None)
        rng = np.random.default_rng(parameters.draw_seed(self.random_state))
        with torch.inference_mode(False), use_torch_defaults():
            detector = fit_detector(rows, spec, self.false_alarm_rate, rng)
        self.state_ = DetectorState(
            estimator_name=type(self).__name__,
            input_spec=spec,
            target_spec=TargetSpec("novelty"),
            training_record=record,
            detector=detector,
            prediction_device=device,
        )
        return self

    def score_samples(self, X: InputData) -> np.ndarray:
        """Return the score of every row; higher is more normal.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n,)
            Scores of at most 0. A row with a failed sensor scores below ``offset_``,
            and minus infinity if most sensors have failed.
        """
        return self._predict_output(X, "score").astype(np.float64)

    def decision_function(self, X: InputData) -> np.ndarray:
        """Return ``score_samples(X) - offset_``, which is negative for novel rows.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: InputData) -> np.ndarray:
        """Return 1 for a normal row, and -1 for a novel row or a failed sensor.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        integer ndarray of shape (n,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def compute_contributions(self, X: InputData) -> np.ndarray:
        """Return how much every sensor contributes to the novelty of every row.

        A sensor contributes if it deviates, or if its relation to other sensors does.
        A failed sensor has the largest contribution of its row.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n, sensors)
            Non-negative values. A row sums to minus its score, if that is finite.
        """
        return self.state_.predict_output(X, "contributions")

    def calibrate_threshold(self, X: InputData) -> Self:
        """Set ``offset_`` from healthy rows that the model was not trained on.

        Use it after a drift, or after changing `false_alarm_rate`.

        Parameters
        ----------
        X : array-like
            Healthy rows in order of time, with as much data as five rows without
            overlap. Rows with a failed sensor are ignored.

        Returns
        -------
        self
        """
        parameters.validate_parameters(self, self._constraints)
        state = self.state_
        rows, scorer = state.validate_input(X), state.detector.scorer
        check_leakage(state.training_record, rows)
        threshold = calibrate_on_rows(
            rows,
            state.compute_outputs(rows),
            scorer.config.saturation,
            self.false_alarm_rate,
        )
        scorer.threshold.fill_(threshold)
        return self
