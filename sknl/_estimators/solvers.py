"""The stages that each value of the `solver` parameter runs."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from sknl._core.input_spec import InputSpec
from sknl._estimators.defaults import Schedule, get_nlcnn_schedule
from sknl._models.nlcnn import ExponentConfig
from sknl._training.closed_form.evidence import MAX_ROW_COUNT
from sknl._training.closed_form.stages import fit_ensemble, is_ensemble_useful
from sknl._training.dataset import WeightedDataset
from sknl._training.stages import Stage, TrainingRun

Solver = Literal["auto", "gradient", "closed_form"]

# Beside the ensemble, the network trains for a fraction of its steps. The fraction is
# larger where the members see only a sample of the rows.
_STEP_FRACTION, _LARGE_DATA_STEP_FRACTION, _MIN_STEP_COUNT = 1 / 3, 2 / 3, 200


def get_network_schedule(
    solver: Solver, spec: InputSpec, dataset: WeightedDataset
) -> Schedule:
    """Return the default schedule of the convolutional network under `solver`."""
    schedule = get_nlcnn_schedule(len(dataset))
    if solver == "gradient" or not is_ensemble_useful(spec, dataset):
        return schedule
    is_large = len(dataset) > MAX_ROW_COUNT
    fraction = _LARGE_DATA_STEP_FRACTION if is_large else _STEP_FRACTION
    step_count = max(round(fraction * schedule.step_count), _MIN_STEP_COUNT)
    return Schedule(schedule.batch_size, step_count)


def get_solver_stages(
    solver: Solver,
    spec: InputSpec,
    gradient_stages: Sequence[Stage],
    exponent: ExponentConfig,
) -> list[Stage]:
    """Return the stages of `fit`, given those that train the encoder and the head."""
    if solver == "closed_form" and spec.layout.is_image:
        raise ValueError(
            "solver='closed_form' takes series and tables; got images of shape "
            f"{spec.shape}. Use solver='auto'."
        )
    has_unit_exponents = not exponent.learn_exponents and bool(
        np.all(np.asarray(exponent.exponents, object) == 1)
    )
    fit_members = partial(
        fit_ensemble, spec=spec, has_unit_exponents=has_unit_exponents
    )

    def run_gradient_stages(run: TrainingRun) -> None:
        # An ensemble from an earlier fit does not describe the new rows.
        run.network.ensemble = None
        if run.network.head is not None:
            for stage in gradient_stages:
                stage(run)

    def run_ensemble_stage(run: TrainingRun) -> None:
        if solver == "closed_form" or (
            solver == "auto" and is_ensemble_useful(spec, run.dataset)
        ):
            fit_members(run)

    return [run_gradient_stages, run_ensemble_stage]
