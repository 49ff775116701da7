"""Checks that apply to every public estimator and every public signature."""

import inspect
import json
import re
from functools import reduce
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import sknl

PUBLIC_NAMES = sknl.__all__ + [
    f"{module}.{name}"
    for module in ("datasets", "inspection", "metrics", "nn", "plot")
    for name in getattr(sknl, module).__all__
]
RELEASED_SIGNATURES = json.loads(
    (Path(__file__).parent / "saved" / "signatures_0.1.0.json").read_text()
)
FAST_PARAMETERS = {
    "max_epochs": 8,
    "n_filters": 16,
    "n_layers": 2,
    "learning_rate": 0.02,
}


def get_public_object(name):
    return reduce(getattr, name.split("."), sknl)


def create_estimators():
    for name in sknl.__all__:
        public_object = getattr(sknl, name)
        is_estimator = inspect.isclass(public_object) and issubclass(
            public_object, BaseEstimator
        )
        if is_estimator and name != "Pipeline":
            names = inspect.signature(public_object).parameters
            yield public_object(
                **{k: v for k, v in FAST_PARAMETERS.items() if k in names}
            )


def get_expected_failures(estimator):
    if hasattr(estimator, "fit_transform"):
        reason = "fit_transform augments and transform does not, by design"
        return {
            "check_transformer_general": reason,
            "check_transformer_data_not_an_array": reason,
        }
    reason = "repeating a row changes the random batches, and a weight does not"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [*create_estimators(), sknl.NLCNNClassifier(solver="closed_form")],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", list(create_estimators()), ids=repr)
def test_fitted_attributes_raise_before_fit(estimator):
    names = [name for name in dir(type(estimator)) if re.fullmatch(r"[a-z]\w+_", name)]
    assert "n_features_in_" in names
    for name in names:
        with pytest.raises(NotFittedError):
            getattr(estimator, name)


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_docstring_lists_each_parameter_with_its_default(name):
    public_object = get_public_object(name)
    docstring = inspect.getdoc(public_object)
    if "Parameters\n-" not in docstring:
        assert inspect.isclass(
            public_object
        )  # Users do not construct it, or it inherits them.
        return
    section = re.split(r"\n\w[\w ]*\n-+\n", docstring.split("Parameters\n", 1)[1])[0]
    descriptions = {
        key.lstrip("*"): description
        for keys, description in re.findall(
            r"^(\*?\*?\w[\w, *]*?)(?: : (.*))?$", section, re.M
        )
        for key in keys.split(", ")
    }
    parameters = inspect.signature(public_object).parameters
    assert set(parameters) <= set(descriptions)
    for parameter in parameters.values():
        if match := re.search(r"default=(.+)$", descriptions[parameter.name]):
            assert eval(match[1]) == parameter.default


@pytest.mark.parametrize("name", RELEASED_SIGNATURES)
def test_released_signature_is_a_prefix_of_the_current_one(name):
    current = [
        f"{p.name}|{p.kind.name}" + ("" if p.default is p.empty else f"|{p.default!r}")
        for p in inspect.signature(get_public_object(name)).parameters.values()
    ]
    released = RELEASED_SIGNATURES[name]
    positional = [item for item in released if "|POSITIONAL" in item]
    assert current[: len(positional)] == positional
    assert set(released) <= set(current)
    assert all(item.count("|") == 2 for item in set(current) - set(released))
