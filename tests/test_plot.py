import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from sknl import AlarmPolicy, ExpAugmenter, HBFNClassifier, Pipeline, make_windows, plot
from tests import exported
from tests.data import make_table

NAMES = ["_hidden", r"cost $\bad{$", "flow"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fitted():
    runs = np.random.default_rng(0).normal(size=(2, 200, 3))
    runs[1, :, 1] += 3
    X, y, groups = make_windows(runs, NAMES[:2], length=8, sensors=NAMES)
    classifier = exported.make_nlcnn(n_layers=2, early_stopping=True)
    return Pipeline([ExpAugmenter(random_state=0), classifier]).fit(X, y), X, y, groups


def render_axes(display):
    display.figure_.savefig(io.BytesIO())  # Text parsed as mathtext would raise here.
    return display.ax_


def test_diagnosis_display_shows_one_run(fitted):
    model, X, y, groups = fitted
    run = groups == 1
    ax = render_axes(plot.DiagnosisDisplay.from_estimator(model, X[run], y[run]))
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES[:2]
    expected = model.predict_proba(X[run]).T
    np.testing.assert_allclose(ax.collections[0].get_array(), expected)
    assert ax.lines[0].get_xdata()[0] == 7
    assert set(ax.lines[0].get_ydata()) == {1}
    with pytest.raises(ValueError, match="several runs"):
        plot.DiagnosisDisplay.from_estimator(model, X)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        plot.DiagnosisDisplay.from_estimator(model, X[:10], y)


def test_diagnosis_display_uses_timestamps_and_alarm_policy(fitted):
    values = np.random.default_rng(1).normal(size=(60, 3))
    values[30:, 1] += 3
    time = pd.date_range("2026-01-01", periods=60, freq="s")
    X, _, _ = make_windows(pd.DataFrame(values, time, NAMES), length=8)
    model, policy = fitted[0], AlarmPolicy("5s", 100)
    display = plot.DiagnosisDisplay.from_estimator(
        model, X, alarm=policy, normal=NAMES[0]
    )
    assert render_axes(display).get_xlabel() == "time"
    np.testing.assert_array_equal(display.time, time[7:])
    expected = policy.compute_alarms(model.predict(X) != NAMES[0], seconds=X.start)
    assert display.alarms.tolist() == expected.tolist()
    assert set(expected) == {False, True}


def test_attribution_display_ranks_sensors(fitted):
    model, X, _, groups = fitted
    display = plot.AttributionDisplay.from_estimator(
        model, X[-5:], X[groups == 0], top=2
    )
    first, _ = render_axes(display).get_yticklabels()
    assert first.get_text().startswith(NAMES[1])


def test_exponent_display_shows_quantiles(fitted):
    *curves, _ = render_axes(plot.ExponentDisplay.from_estimator(fitted[0])).lines
    for curve, exponents in zip(curves, fitted[0][-1].exponents_, strict=True):
        median = np.interp(0.5, *curve.get_data()[::-1])
        assert median == pytest.approx(np.median(exponents))


def test_training_curve_display_shows_history(fitted):
    ax = render_axes(plot.TrainingCurveDisplay.from_estimator(fitted[0]))
    assert ax.lines[1].get_ydata().tolist() == fitted[0][-1].history_[:, "valid_loss"]


def test_receptive_field_outlines_are_at_requested_level():
    X, y = make_table()
    X, y = X.iloc[:, :2].set_axis(NAMES[:2], axis=1), np.array(NAMES)[y]
    model = HBFNClassifier(n_neurons=3, random_state=0).fit(X, y)
    display = plot.ReceptiveFieldDisplay.from_estimator(model, X, y, level=0.5)
    legend = render_axes(display).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == NAMES
    distances, neurons = model.nearest_centres(display.outlines[1])
    np.testing.assert_allclose(distances[neurons == 1], 0.5, rtol=1e-3)
    with pytest.raises(TypeError, match="exponents_; got HBFNClassifier"):
        plot.ExponentDisplay.from_estimator(model)


def test_missing_matplotlib_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        plot.TrainingCurveDisplay({}).plot()
