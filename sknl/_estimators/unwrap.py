"""Access to the estimators inside Pipelines, searches and frozen estimators."""

from collections.abc import Iterator, Sequence

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from sknl._estimators.augmenter import Augmenter
from sknl._estimators.base import Predictor
from sknl._estimators.state import FittedState

#: A name and the estimator that it refers to.
Step = tuple[str, BaseEstimator]


def iterate_prediction_steps(
    model: BaseEstimator, name: str = "model"
) -> Iterator[Step]:
    """Yield the name and the estimator of each step that affects a prediction."""
    if isinstance(model, FrozenEstimator):
        yield from iterate_prediction_steps(model.estimator, name)
    elif _is_search(model):
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise ValueError(
                f"{type(model).__name__} needs refit=True to keep a model."
            )
        yield from iterate_prediction_steps(model.best_estimator_, name)
    elif isinstance(model, Pipeline):
        for step_name, step in model.steps:
            yield from iterate_prediction_steps(step, step_name)
    elif not _is_identity_step(model):
        yield name, model


def get_final_estimator(model: BaseEstimator, attribute: str) -> BaseEstimator:
    """Return the fitted last step of `model`, which must have `attribute`."""
    *_, (_, estimator) = iterate_prediction_steps(model)
    check_is_fitted(estimator)
    if not hasattr(estimator, attribute):
        raise TypeError(
            f"model must end in an estimator with {attribute}; got "
            f"{type(estimator).__name__}."
        )
    return estimator


def get_direct_state(model: BaseEstimator) -> FittedState:
    """Return the state of the sknl estimator that gets the model's input unchanged."""
    steps = [step for _, step in iterate_prediction_steps(model)]
    if len(steps) != 1 or not isinstance(steps[0], Predictor):
        raise TypeError(
            "model must be an sknl estimator, alone or after augmenters; got "
            f"{[type(step).__name__ for step in steps]}. After other steps, pass "
            "model[-1] and the transformed data."
        )
    return steps[0].state_


def get_column_index(
    parameter: str, value: object, names: Sequence[str] | None, column_count: int
) -> int:
    """Return the index of the target column whose name or index is `value`."""
    if value is None and column_count == 1:
        return 0
    candidates: list[list[object]] = [list(names or ()), list(range(column_count))]
    for keys in candidates:
        if value in keys:
            return keys.index(value)
    expected = f"an index below {column_count}"
    expected += "" if names is None else f" or one of {list(names)}"
    raise ValueError(f"{parameter} must be {expected}; got {value!r}.")


def _is_search(model: object) -> bool:
    """Return whether `model` is a hyperparameter search, of any library."""
    return (
        hasattr(model, "refit")
        and hasattr(model, "cv")
        and not isinstance(model, TunedThresholdClassifierCV)
    )


def _is_identity_step(step: object) -> bool:
    if isinstance(step, FunctionTransformer):
        return step.func is None
    return step is None or step == "passthrough" or isinstance(step, Augmenter)
