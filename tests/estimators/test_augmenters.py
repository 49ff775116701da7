import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sknl import (
    ExpAugmenter,
    FlipAugmenter,
    NLCNNClassifier,
    Pipeline,
    Windows,
    make_windows,
)
from tests.callbacks import BatchRecorder
from tests.data import make_images, make_ragged_series, make_series, make_table

BATCHES = arrays(
    np.float32, (6, 2, 5), elements=st.floats(-(2.0**100), 2.0**100, width=32)
)


def recover_exponents(augmenter, X):
    """Recover each value's exponent by inverting the formula."""
    augmented = augmenter.fit_transform(X)
    center, scale = augmenter.centre_[:, None], augmenter.scale_[:, None]
    z, powered = (X - center) / scale, (augmented - center) / scale
    with np.errstate(invalid="ignore"):
        return 1 + np.log(powered / z) / np.log(np.abs(z) + 0.1)


@given(BATCHES)
def test_exponent_one_is_identity(X):
    np.testing.assert_array_equal(ExpAugmenter((1, 1), p=1).fit_transform(X), X)


@given(BATCHES, st.sampled_from(["sensor", "time", "value"]))
def test_wide_exponent_range_stays_finite(X, per):
    assert np.isfinite(
        ExpAugmenter((-2, 4), p=1, per=per, random_state=0).fit_transform(X)
    ).all()


@pytest.mark.parametrize(
    ("per", "shared_axes"), [("sensor", [2]), ("time", [1]), ("value", [])]
)
def test_exponents_are_uniform_and_shared_along_axes(per, shared_axes):
    X = 100 + 5 * make_series(n=400)[0]
    exponents = recover_exponents(
        ExpAugmenter((0.5, 1.5), p=1, per=per, random_state=0), X
    )
    quartiles = np.nanquantile(exponents, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [0.5, 0.75, 1, 1.25, 1.5], atol=0.04)
    for axis in range(3):
        assert (np.nanmax(np.nanstd(exponents, axis)) < 1e-4) == (axis in shared_axes)


def test_p_is_fraction_of_rows_and_input_is_unmodified():
    X = make_series(n=2000)[0]
    augmented = ExpAugmenter(p=0.3, random_state=0).fit_transform(X)
    assert (augmented != X).any((1, 2)).mean() == pytest.approx(0.3, abs=0.03)
    np.testing.assert_array_equal(X, make_series(n=2000)[0])


@pytest.mark.parametrize(
    "augmenter", [ExpAugmenter(p=0.5, per="value"), FlipAugmenter()]
)
def test_lazy_windows_get_deterministic_draw(augmenter):
    augmenter = clone(augmenter).set_params(random_state=0)
    X, _, _ = make_windows([np.random.default_rng(0).normal(size=(50, 2))], length=8)
    expected = augmenter.fit_transform(np.asarray(X))
    lazy = augmenter.fit_transform(X)
    assert augmenter.transform(X) is X
    augmenter.set_params(p=0).fit(make_series()[0])
    assert isinstance(lazy, Windows)
    np.testing.assert_allclose(lazy, expected)
    np.testing.assert_allclose(lazy[[9, 3]], expected[[9, 3]])


def test_output_keeps_container_type():
    augmenter = ExpAugmenter((0.5, 2), p=1)
    frame = make_table()[0].set_axis(range(100, 160))
    augmented = augmenter.fit_transform(frame)
    pd.testing.assert_index_equal(augmented.index, frame.index)
    assert list(augmented) == list(frame)
    assert not augmented.equals(frame)
    assert augmenter.fit_transform(make_images()[0]).dtype == np.uint8
    X = make_ragged_series()[0]
    assert [x.shape for x in augmenter.fit_transform(X)] == [x.shape for x in X]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("left_right", [[4, 3, 2, 1, 0], [9, 8, 7, 6, 5]]),
        ("blockwise", [[2, 1, 0, 4, 3], [7, 6, 5, 9, 8]]),
        ("bidirectional", [[9, 8, 7, 6, 5], [4, 3, 2, 1, 0]]),
    ],
)
def test_flips(kind, expected):
    X = np.arange(10).reshape(1, 2, 5)
    flip = FlipAugmenter(kind, p=1, block_size=3)
    assert flip.fit_transform(X).tolist() == [expected]
    assert flip.fit_transform(X[None].astype("u1")).tolist() == [[expected]]


def test_flip_in_training_keeps_padding_at_the_end():
    X, y = make_ragged_series()
    recorder = BatchRecorder()
    NLCNNClassifier(
        augmenter=FlipAugmenter(p=1), max_epochs=1, callbacks=[recorder]
    ).fit(X, y)
    rows = [
        np.trim_zeros(row[0], "b") for batch in recorder.batches[True] for row in batch
    ]
    assert sorted(row.tolist() for row in rows) == sorted(
        x[0, ::-1].tolist() for x in X
    )


def test_augmenter_parameter_draws_per_batch():
    X, y = make_series(n=16)
    recorder, augmenter = BatchRecorder(), ExpAugmenter(p=1)
    NLCNNClassifier(augmenter=augmenter, max_epochs=2, callbacks=[recorder]).fit(X, y)
    first, second = (set(batch.flat) for batch in recorder.batches[True])
    assert len(first & second) <= 3  # Each sensor's median is a fixed point.
    assert not hasattr(augmenter, "scale_")


@pytest.mark.parametrize(
    "create_pipeline", [lambda *steps: Pipeline(list(steps)), make_pipeline]
)
def test_prediction_through_a_pipeline_is_not_augmented(create_pipeline):
    X, y = make_series()
    model = create_pipeline(
        ExpAugmenter((-2, 4), p=1), FlipAugmenter(), NLCNNClassifier(max_epochs=2)
    )
    model = clone(model).fit(X, y)
    assert list(model.named_steps) == [
        "expaugmenter",
        "flipaugmenter",
        "nlcnnclassifier",
    ]
    np.testing.assert_array_equal(model.predict_proba(X), model[-1].predict_proba(X))


@pytest.mark.parametrize(
    ("augmenter", "message"),
    [
        (ExpAugmenter((2, 1)), "'exponent_range'"),
        (ExpAugmenter(p=2), "'p'"),
        (ExpAugmenter(per="row"), "'per'"),
        (FlipAugmenter("up"), "'kind'"),
        (FlipAugmenter(), "nothing to flip"),
    ],
)
def test_invalid_parameters_raise(augmenter, message):
    with pytest.raises(ValueError, match=message):
        augmenter.fit(make_table()[0])


def test_pandas_output_does_not_turn_series_into_tables():
    X, y = make_series()
    model = Pipeline([ExpAugmenter(), FlipAugmenter(), NLCNNClassifier(max_epochs=1)])
    with config_context(transform_output="pandas"):
        assert (
            model.set_output(transform="pandas").fit(X, y).predict(X).shape == y.shape
        )
        assert model.fit(X[:, 0], y)[-1].state_.input_spec.layout == "univariate"


@pytest.mark.parametrize("seed", range(5))
def test_step_modifies_at_least_one_row(seed):
    X = make_windows([np.random.default_rng(0).normal(size=(60, 2))], length=8)[0][40:]
    for rows in (X, np.asarray(X)):
        augmented = np.asarray(ExpAugmenter(random_state=seed).fit_transform(rows))
        assert (augmented != np.asarray(X)).any((1, 2)).sum() == 1
