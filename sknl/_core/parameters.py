"""Constraints on parameter values, which each estimator declares in one table."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from types import UnionType

import numpy as np

RandomState = int | np.random.RandomState | np.random.Generator | None


@dataclass(frozen=True)
class Constraint:
    """A predicate on a value, and its description for error messages.

    ``first | second`` accepts the values that either constraint accepts.
    """

    accepts: Callable[[object], bool]
    expected: str

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.expected} or {other.expected}",
        )


def require_number(
    number_type: type,
    low: float,
    high: float = math.inf,
    *,
    open_low: bool = False,
    finite: bool = True,
) -> Constraint:
    """Accept instances of `number_type` (Integral or Real) from `low` to `high`."""

    def accepts(value: object) -> bool:
        if not isinstance(value, Real) or isinstance(value, bool):
            return False
        number = float(value)
        return (
            isinstance(value, number_type)
            and (number > low if open_low else number >= low)
            and number <= high
            and (number < math.inf or not finite)
        )

    noun = "an integer" if number_type is Integral else "a number"
    lower_bound = f"{'above' if open_low else 'of at least'} {low}"
    upper_bound = f" and at most {high}" if high < math.inf else ""
    return Constraint(accepts, f"{noun} {lower_bound}{upper_bound}")


def require_option(*options: str | None) -> Constraint:
    """Accept the strings in `options`, and None if it is one of them."""
    return Constraint(
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


def require_instance(value_type: type | UnionType, expected: str) -> Constraint:
    """Accept instances of `value_type`, which `expected` describes."""
    return Constraint(lambda value: isinstance(value, value_type), expected)


BOOLEAN = require_instance(bool | np.bool_, "True or False")
POSITIVE = require_number(Real, 0, open_low=True)
COUNT = require_number(Integral, 1)
AUTO_COUNT = COUNT | require_option("auto")
SEED = require_number(Integral, 0) | require_instance(
    np.random.RandomState | np.random.Generator | None, "a generator or None"
)
RANGE = Constraint(
    lambda pair: (
        isinstance(pair, tuple | list | np.ndarray)
        and len(pair) == 2
        and all(isinstance(bound, Real) and math.isfinite(bound) for bound in pair)
        and pair[0] <= pair[1]
    ),
    "a pair of numbers (low, high)",
)


def validate_parameter(name: str, value: object, constraint: Constraint) -> None:
    """Raise ValueError unless `constraint` accepts `value`."""
    if not constraint.accepts(value):
        raise ValueError(f"{name} must be {constraint.expected}; got {value!r}.")


def validate_parameters(
    estimator: object, constraints: Mapping[str, Constraint]
) -> None:
    """Validate each attribute of `estimator` that `constraints` names."""
    for name, constraint in constraints.items():
        description = f"The {name!r} parameter of {type(estimator).__name__}"
        validate_parameter(description, getattr(estimator, name), constraint)


def to_builtin_types(value: object) -> object:
    """Convert arrays and tuples to lists, scalars to numbers and paths to strings."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [to_builtin_types(item) for item in value]
    return value


def draw_seed(random_state: RandomState) -> int:
    """Return a seed. None uses operating system entropy, not NumPy's global RNG."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**31))
