"""Synthetic input on which a graph is compared with its model."""

import numpy as np
import torch
from sklearn.compose import ColumnTransformer

from sknl._estimators.state import FittedState
from sknl._estimators.unwrap import Step, iterate_prediction_steps
from sknl._export.network import suppress_warnings
from sknl._export.sklearn_steps import get_input_indices

#: The row count, the standard deviation in scaled units, and any variable length.
_PROBE_SETTINGS = [(1, 0.3, 1), (4, 30, 18), (4, 3, 32), (8, 1, 47)]


def make_probes(
    steps: list[Step], state: FittedState, dtype: str
) -> tuple[list[np.ndarray], bool]:
    """Return batches around the training data, and whether its range is known.

    The range comes from the network's scaler. It is unknown if one of `steps` has no
    inverse transform; the probes are then standard normal.
    """
    rng, spec = np.random.default_rng(0), state.input_spec
    scaler = state.network.input_scaler
    probes, is_range_known = [], True
    for row_count, deviation, length in _PROBE_SETTINGS:
        shape = row_count, *(size or length for size in spec.shape)
        x = rng.normal(0, deviation, shape)
        if scaler is not None:
            x = scaler.unscale(torch.from_numpy(x).to(scaler.center)).cpu().numpy()
        elif spec.pixel_max:
            x = (0.5 + 0.2 * x) * spec.pixel_max
        if spec.pixel_max:
            x = x.clip(0, spec.pixel_max)
        x = _inverse_transform_steps(steps, x)
        is_known = np.isfinite(x)
        is_range_known = is_range_known and bool(is_known.all())
        x = np.where(is_known, x, rng.normal(size=x.shape))
        probes.append((x.round().clip(0, 255) if dtype == "uint8" else x).astype(dtype))
    return probes, is_range_known


def _inverse_transform_steps(steps: list[Step], x: np.ndarray) -> np.ndarray:
    """Return input that `steps` map to about `x`, with NaN where it is unknown."""
    for _, step in reversed(steps):
        column_count: int = getattr(step, "n_features_in_", None) or x.shape[1]
        if isinstance(step, ColumnTransformer):
            original = np.zeros((len(x), column_count))
            for name, inner, _ in step.transformers_:
                if (block := x[:, step.output_indices_[name]]).size:
                    inner_steps = list(iterate_prediction_steps(inner))
                    columns = get_input_indices(step, name)
                    original[:, columns] = _inverse_transform_steps(inner_steps, block)
            x = original
            continue
        try:
            with suppress_warnings():
                x = np.asarray(step.inverse_transform(x), float)
        except (AttributeError, IndexError, ValueError):
            # A step that keeps the column count, as an imputer does, keeps the range.
            if column_count != x.shape[1]:
                x = np.full((len(x), column_count), np.nan)
    return x
