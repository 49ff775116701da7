"""Attribution of a prediction to sensors and times."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from sknl._core.batching import iterate_row_slices
from sknl._core.containers import InputData, Ragged, Rows
from sknl._core.parameters import (
    COUNT,
    SEED,
    RandomState,
    draw_seed,
    validate_parameter,
)
from sknl._estimators.state import FittedState
from sknl._estimators.unwrap import get_column_index, get_direct_state

__all__ = ["attribute"]

#: Up to this many sensors, a permutation is evaluated after every sensor.
_MAX_EXHAUSTIVE_SENSORS = 64
#: The number of those sensors that are resolved into blocks.
_EXHAUSTIVE_REFINED_COUNT = 12
#: With more sensors, the initial number of groups, and the number that a round refines.
_GROUP_COUNT, _GROUP_REFINED_COUNT = 16, 7


def attribute(
    model: BaseEstimator,
    X: InputData,
    baseline: InputData,
    *,
    target: object = None,
    column: int | str | None = None,
    n_blocks: int = 4,
    n_orders: int = 4,
    random_state: RandomState = 0,
) -> np.ndarray:
    """Attribute a prediction to sensors and times, by sampled Shapley values.

    A baseline row is turned into the explained row one sensor at a time, in a random
    order, and within a sensor one block of time at a time. Each block is credited
    with the change in the explained value that it causes. Every order is also run in
    reverse, which cancels the effect of separating two correlated sensors.

    The explained value is the target's score minus the mean score of all classes for
    a classifier, the prediction in raw units for a regressor, and minus
    ``score_samples`` for a detector.

    Parameters
    ----------
    model : estimator
        A fitted sknl estimator, alone or after augmenters, or a search over one.
    X : array-like
        The series or vectors to explain, all of one length.
    baseline : array-like
        Rows of normal operation. One is drawn for each order.
    target : label, default=None
        The class to explain; by default, each row's predicted class. For a regressor
        with several targets, the name or index of one.
    column : int or str, default=None
        For a classifier with several label columns, the name or index of one.
    n_blocks : int, default=4
        Blocks of time in a window. In each order, up to 12 leading sensors
        are resolved into blocks, and the others' contributions are spread evenly.
    n_orders : int, default=4
        Random orders for each row. With more than 64 sensors, an order is evaluated
        on groups of sensors, and only the groups that contribute most are bisected.
    random_state : int, generator or None, default=0
        Fixes the orders and the draws from `baseline`.

    Returns
    -------
    ndarray of the shape of X
        Each row sums to its explained value minus that of the baseline rows drawn.
        Sum over time to rank the sensors.

    See Also
    --------
    sknl.plot.AttributionDisplay : Plot the result.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import HBFNClassifier
    >>> from sknl.inspection import attribute
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 2] > 0
    >>> model = HBFNClassifier(random_state=0).fit(X, y)
    >>> int(attribute(model, X[y][:10], X[~y]).sum(0).argmax())
    2
    """
    validate_parameter("n_blocks", n_blocks, COUNT)
    validate_parameter("n_orders", n_orders, COUNT)
    validate_parameter("random_state", random_state, SEED)
    state = get_direct_state(model)
    rows, baseline_rows = state.validate_input(X), state.validate_input(baseline)
    is_ragged = isinstance(rows, Ragged) or isinstance(baseline_rows, Ragged)
    if is_ragged or rows.ndim > 3 or rows.shape[1:] != baseline_rows.shape[1:]:
        raise ValueError("X and baseline must be vectors, or series of one length.")
    output_name, output_weights = _select_output(state, rows, target, column)

    sensor_count = state.input_spec.channel_count
    length = int(np.prod(rows.shape[1:])) // sensor_count
    n_blocks = min(n_blocks, length)
    block_index = np.arange(sensor_count)[:, None] * n_blocks
    block_index = block_index + np.arange(length) * n_blocks // length
    block_index = block_index.reshape(rows.shape[1:])

    rng = np.random.default_rng(draw_seed(random_state))
    totals = np.zeros((len(rows), sensor_count * n_blocks))
    for row_index, weights in enumerate(output_weights):
        row = np.asarray(rows[row_index : row_index + 1])
        for _ in range(n_orders):
            drawn = rng.integers(len(baseline_rows))
            start = np.asarray(baseline_rows[drawn : drawn + 1])
            order = rng.permutation(sensor_count)[:, None] * n_blocks
            order = (order + rng.permutation(n_blocks)).ravel()
            for permutation in (order, order[::-1]):
                rank = permutation.argsort()[block_index]
                evaluate = partial(
                    _evaluate_path, state, output_name, weights, start, row, rank
                )
                totals[row_index, permutation] += _compute_marginal_contributions(
                    evaluate, sensor_count, n_blocks
                )
    block_sizes = np.bincount(block_index.ravel())
    return (totals / block_sizes)[:, block_index] / (2 * n_orders)


def _select_output(
    state: FittedState, rows: Rows, target: object, column: int | str | None
) -> tuple[str, np.ndarray]:
    """Return an output's name, and (rows, outputs) weights that give the value."""
    if state.task_type == "novelty":
        return "score", np.full((len(rows), 1), -1.0)
    if state.task_type == "regression":
        count = state.target_spec.column_count
        index = get_column_index("target", target, state.target_names, count)
        return "predictions", np.tile(np.eye(count)[index], (len(rows), 1))
    sizes = [len(classes) for classes in state.classes]
    index = get_column_index("column", column, state.target_names, len(sizes))
    classes = state.classes[index].tolist()
    outputs = slice(sum(sizes[:index]), sum(sizes[: index + 1]))
    if target is None:
        class_indices = state.predict_output(rows, "logits")[:, outputs].argmax(1)
    elif target in classes:
        class_indices = np.full(len(rows), classes.index(target))
    else:
        raise ValueError(f"target={target!r} is not among the classes {classes}.")
    weights = np.zeros((len(rows), sum(sizes)))
    weights[:, outputs] = -1 / len(classes)
    weights[np.arange(len(rows)), outputs.start + class_indices] += 1
    return "logits", weights


def _compute_marginal_contributions(
    evaluate: Callable[[np.ndarray], np.ndarray], sensor_count: int, n_blocks: int
) -> np.ndarray:
    """Return the change in value that each block of a permutation causes.

    `evaluate` maps counts of replaced blocks to values. The number of evaluations is
    logarithmic in `sensor_count`; between them, the path is interpolated linearly.
    """
    is_exhaustive = sensor_count <= _MAX_EXHAUSTIVE_SENSORS
    group_count = sensor_count if is_exhaustive else _GROUP_COUNT
    refined_count = _EXHAUSTIVE_REFINED_COUNT if is_exhaustive else _GROUP_REFINED_COUNT
    edges = np.arange(group_count + 1) * sensor_count // group_count
    path = np.empty(sensor_count * n_blocks + 1)
    path[edges * n_blocks] = evaluate(edges * n_blocks)

    def select_groups(is_candidate: np.ndarray) -> np.ndarray:
        candidates = np.flatnonzero(is_candidate)
        changes = np.abs(np.diff(path[edges * n_blocks]))[candidates]
        return candidates[np.argsort(-changes)[:refined_count]]

    for _ in range(int(np.ceil(np.log2(np.diff(edges).max())))):
        groups = select_groups(np.diff(edges) > 1)
        midpoints = (edges[groups] + edges[groups + 1]) // 2
        path[midpoints * n_blocks] = evaluate(midpoints * n_blocks)
        edges = np.union1d(edges, midpoints)
    steps = edges * n_blocks
    if n_blocks > 1:
        sensors = select_groups(np.diff(edges) == 1)
        inner_steps = (steps[sensors, None] + np.arange(1, n_blocks)).ravel()
        path[inner_steps] = evaluate(inner_steps)
        steps = np.union1d(steps, inner_steps)
    return np.diff(np.interp(np.arange(len(path)), steps, path[steps]))


def _evaluate_path(
    state: FittedState,
    output_name: str,
    weights: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    rank: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Return the value of `start` with the blocks ``rank < step`` from `end`."""
    steps = steps.reshape(-1, *[1] * rank.ndim)
    outputs = [
        state.predict_output(np.where(rank < steps[part], end, start), output_name)
        for part in iterate_row_slices((len(steps), *rank.shape))
    ]
    return np.concatenate(outputs).reshape(len(steps), -1) @ weights
