"""The input validators, without a model."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from sknl import make_windows
from sknl._core.containers import Ragged
from sknl._core.input_spec import InputSpec, Layout
from sknl._core.labels import to_label_array, validate_labels
from sknl._core.validation import validate_fit_input, validate_predict_input

SERIES = np.random.default_rng(0).integers(-50, 50, (12, 3, 16)).astype(float)
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 3, 8, 8)).astype(np.uint8)
TABLE = pd.DataFrame(SERIES[:, :, 0], columns=["flow", "level", "température"])
RAGGED = [series[:, : 5 + index] for index, series in enumerate(SERIES)]


def validate_against(X_fit, X_predict, **options):
    """Validate `X_predict` against the stored description of `X_fit`."""
    document = json.dumps(validate_fit_input(X_fit)[1].to_document(), allow_nan=False)
    spec = InputSpec.from_document(json.loads(document))
    return validate_predict_input(X_predict, spec, "Model", **options)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.int16),
        lambda X: X.astype(object),
        lambda X: X.tolist(),
        lambda X: torch.tensor(X, requires_grad=True),
        lambda X: torch.tensor(X, dtype=torch.bfloat16),
        np.ma.masked_invalid,
        pd.DataFrame,
        lambda X: pd.Series(list(X), index=np.arange(len(X)) + 5),
        lambda X: pl.Series(X),
        lambda X: pl.Series(X.tolist()),
    ],
)
def test_univariate_containers(convert):
    rows, spec = validate_fit_input(convert(SERIES[:, 0]))
    np.testing.assert_array_equal(rows, SERIES[:, 0])
    assert (spec.layout, spec.shape) == (Layout.UNIVARIATE, (16,))


def to_nested_frame(cases, library=pd, convert=np.asarray):
    names = enumerate("abc")
    return library.DataFrame(
        {n: [convert(case[i]) for case in cases] for i, n in names}
    )


@pytest.mark.parametrize(
    "X",
    [
        to_nested_frame(SERIES),
        to_nested_frame(SERIES, pd, pd.Series),
        to_nested_frame(SERIES, pl, list),
        pl.DataFrame({name: SERIES[:, index] for index, name in enumerate("abc")}),
    ],
)
def test_nested_frames_are_multivariate_series(X):
    rows, spec = validate_fit_input(X)
    np.testing.assert_array_equal(rows, SERIES)
    assert (spec.layout, spec.feature_names) == (Layout.SERIES, ("a", "b", "c"))


@pytest.mark.parametrize(
    "X",
    [
        RAGGED,
        pd.Series(RAGGED),
        to_nested_frame(RAGGED),
        to_nested_frame(RAGGED, pl, list),
    ],
)
def test_unequal_lengths(X):
    rows, spec = validate_fit_input(X)
    assert isinstance(rows, Ragged)
    assert spec.shape == (3, None)
    np.testing.assert_equal(rows.series, RAGGED)


@pytest.mark.parametrize(
    ("X", "layout", "pixel_max"),
    [
        (TABLE, Layout.TABLE, None),
        (pl.from_pandas(TABLE), Layout.TABLE, None),
        (SERIES[:, :, 0], Layout.VECTOR, None),
        (IMAGES, Layout.IMAGE, 255),
        (IMAGES.transpose(0, 2, 3, 1) / 255, Layout.IMAGE_CHANNELS_LAST, 1),
        (IMAGES / 50, Layout.IMAGE, None),
    ],
)
def test_layout_inference(X, layout, pixel_max):
    spec = validate_fit_input(X, Layout.VECTOR)[1]
    assert (spec.layout, spec.pixel_max, spec.channel_count) == (layout, pixel_max, 3)


def set_value(value):
    X = SERIES.copy()
    X[7, 2, 5] = value
    return X


INTEGER_COLUMN_TABLE = TABLE.set_axis([101, 102, 103], axis=1)
MULTI_INDEXED = TABLE.set_axis(
    pd.MultiIndex.from_tuples([("p", 1), ("p", 2), ("q", 1)]), axis=1
)


@pytest.mark.parametrize(
    ("X_fit", "X_predict", "message"),
    [
        (SERIES, set_value(np.nan), r"NaN, first at X\[7, 2, 5\]"),
        (SERIES, set_value(-np.inf), r"infinity, first at X\[7, 2, 5\]"),
        (SERIES, np.ma.masked_greater(SERIES, 2), "NaN"),
        (SERIES, SERIES.transpose(0, 2, 1), "transposed"),
        (SERIES, SERIES[0], "needs a batch axis"),
        (SERIES, SERIES[:, :2], "X has 2 features"),
        (SERIES, SERIES[..., :9], r"takes \(n, 3, 16\)"),
        (SERIES, SERIES[:0], "0 sample"),
        (SERIES, RAGGED, "differ in length"),
        (SERIES, [TABLE], "make_windows"),
        (SERIES, to_nested_frame(SERIES).assign(unit=1), r"columns \['unit'\]"),
        (
            SERIES,
            to_nested_frame(SERIES).assign(a=to_nested_frame(RAGGED)["a"]),
            "row 0",
        ),
        (TABLE, TABLE.iloc[:, ::-1], "same order"),
        (TABLE, TABLE.rename(columns={"flow": "rate"}), "unseen at fit time:\n- rate"),
        (TABLE, TABLE.assign(level="Bad"), "'level' holds text.*'Bad'"),
        (
            TABLE,
            TABLE.assign(level=pd.array([None] * 12, "Int64")),
            "NaN.*sensor 'level'",
        ),
        (INTEGER_COLUMN_TABLE, INTEGER_COLUMN_TABLE.iloc[:, ::-1], "same order"),
        (MULTI_INDEXED, MULTI_INDEXED.iloc[:, ::-1], "same order"),
        (MULTI_INDEXED, MULTI_INDEXED.rename(columns={"q": "r"}), "unseen at fit time"),
        (IMAGES, IMAGES / 255, "look like pixels from 0 to 1"),
        (IMAGES / 255, IMAGES, "look like pixels from 0 to 255"),
        (IMAGES.transpose(0, 2, 3, 1), IMAGES, "transposed"),
    ],
)
def test_invalid_prediction_input(X_fit, X_predict, message):
    with pytest.raises(ValueError, match=message):
        validate_against(X_fit, X_predict)


@pytest.mark.parametrize(
    ("X_fit", "X_predict"),
    [
        (MULTI_INDEXED, MULTI_INDEXED),
        (MULTI_INDEXED, TABLE.to_numpy()),
        (INTEGER_COLUMN_TABLE, pd.DataFrame(TABLE.to_numpy())),
        (IMAGES, IMAGES * 1.0),
        (IMAGES / 50, IMAGES / 500),
        (RAGGED, SERIES),
        (SERIES, set_value(np.nan)),
    ],
)
def test_valid_prediction_input(X_fit, X_predict):
    np.testing.assert_array_equal(
        validate_against(X_fit, X_predict, allow_nan=True), X_predict
    )


def make_timed_windows(interval, **options):
    log = pd.DataFrame({"t": pd.date_range("2024", periods=50, freq=interval), "x": 0})
    return make_windows(log, **options)[0]


def test_other_sampling_period_raises():
    X = make_timed_windows("1s")
    with pytest.raises(ValueError, match="period of 5, but Model .* period of 1 "):
        validate_against(X, make_timed_windows("5s"))
    assert len(validate_against(X, make_timed_windows("1020ms"))) == 19
    assert len(validate_against(X, make_windows(np.zeros(50))[0])) == 19


def test_window_settings_survive_serialization():
    X = make_timed_windows(
        "1s", period="2s", length=4, max_gap=np.inf, missing="hold", max_hold=6
    )
    document = json.dumps(validate_fit_input(X)[1].to_document(), allow_nan=False)
    spec = InputSpec.from_document(json.loads(document))
    assert (spec.window_settings, spec.sampling_period) == (X.settings, 2)


@pytest.mark.parametrize(
    ("dtype", "kind"), [("Int64", "i"), ("boolean", "b"), (object, "i")]
)
def test_nullable_labels_keep_their_type(dtype, kind):
    assert to_label_array(pd.Series([0, 1], dtype=dtype)).dtype.kind == kind


@pytest.mark.parametrize("value", [np.nan, None, 3])
def test_invalid_label_is_located(value):
    with pytest.raises(ValueError, match=f"row 2 holds {value}"):
        validate_labels(to_label_array(["a", "b", value, "a"]), "y")


def test_log_instead_of_windows_names_make_windows():
    X, _, _ = make_windows(TABLE, length=5)
    with pytest.raises(ValueError, match=r"Reshape.*make_windows\(log, length=5\)"):
        validate_against(X, TABLE)
