"""The model of NoveltyDetector, from raw input to named outputs."""

import torch
from torch import Tensor

from sknl._models.batch import Batch
from sknl._models.network import InferenceModel
from sknl._models.novelty_score import combine_novelty_terms, flag_failed_rows
from sknl._models.scaling import Scaler
from sknl._models.sensor_guard import SensorGuard
from sknl._models.window_scorer import WindowScorer


class DetectorNetwork(InferenceModel):
    """A sensor guard, whose scaler also scales the input of a window scorer."""

    def __init__(self, guard: SensorGuard, scorer: WindowScorer) -> None:
        super().__init__()
        self.guard, self.scorer = guard, scorer
        self.eval()

    @property
    def input_scaler(self) -> Scaler:
        return self.guard.scaler

    def get_novelty_threshold(self) -> float:
        return float(self.scorer.threshold)

    def compute_outputs(self, X: Tensor) -> dict[str, Tensor]:
        batch, failed_sensors, is_supported = self.guard(Batch(X))
        terms = self.scorer(self.guard.scaler(batch.values))
        model_score = combine_novelty_terms(terms, self.scorer.config.saturation)
        score = flag_failed_rows(model_score, self.scorer.threshold, failed_sensors)
        outputs = {
            "score": score,
            "failed_sensors": failed_sensors,
            "is_supported": is_supported,
        }
        if not torch.compiler.is_exporting():
            outputs["contributions"] = _divide_score(score, terms, failed_sensors)
        return outputs


def _divide_score(score: Tensor, terms: Tensor, failed_sensors: Tensor) -> Tensor:
    """Divide ``-score`` among the sensors, in proportion to squared standard scores.

    A failed sensor has twice the weight of all working sensors together.
    """
    weights = terms.sqrt() + torch.finfo(terms.dtype).tiny
    weights = torch.where(failed_sensors, 2 * weights.sum(1, keepdim=True), weights)
    return -score[:, None] * weights / weights.sum(1, keepdim=True)
