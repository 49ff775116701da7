"""The closed-form solver and its combination with the network, through estimators."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import sknl
from sknl import (
    HBFNClassifier,
    NLCNNClassifier,
    NLCNNRegressor,
    OnnxClassifier,
    make_windows,
    to_onnx,
)


def fit_closed_form(X, y, sample_weight=None, **parameters):
    model = NLCNNClassifier(solver="closed_form", random_state=0, **parameters)
    return model.fit(X, y, sample_weight)


def create_tones(row_count=40, length=48, seed=0, class_count=2):
    """Return two channels, of which the second has a frequency that the class sets."""
    rng, y = np.random.default_rng(seed), np.arange(row_count) % class_count
    X = 0.3 * rng.normal(size=(row_count, 2, length))
    phase = rng.uniform(0, 2 * np.pi, (row_count, 1))
    X[:, 1] += np.sin(phase + 0.6 * (1 + y[:, None]) * np.arange(length))
    return X, y


def create_impacts(resonances, amplitude, seed):
    """Return impacts with a period that the class sets, filtered by resonances."""
    rng, y = np.random.default_rng(seed), np.arange(48) // 24
    X = 0.1 * rng.normal(size=(48, 512))
    for index, period in enumerate(np.where(y, 40, 62)):
        X[index, rng.integers(period) :: period] += 2
        resonance = resonances[index % len(resonances)]
        X[index] = signal.lfilter(*signal.iirpeak(resonance, 4, 1.0), X[index])
    return amplitude * (X + 0.01 * rng.normal(size=X.shape)), y


def get_ensemble(model):
    return model.state_.get_inference_network().ensemble


def test_impact_rate_transfers_to_unseen_resonance_and_amplitude():
    model = fit_closed_form(*create_impacts([0.12, 0.17, 0.22], 1, seed=0))
    assert model.score(*create_impacts([0.36], 6, seed=1)) >= 0.9


def test_confidence_is_low_for_uninformative_series():
    X, X_test = np.random.default_rng(0).normal(size=(2, 120, 1, 24))
    model = fit_closed_form(X, np.arange(120) % 2)
    assert model.predict_proba(X_test).max(1).mean() < 0.62


def test_confidence_is_low_when_runs_only_identify_themselves():
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(40, 1, 4)) + 0.1 * rng.normal(size=(40, 40, 4))
    X, y, _ = make_windows(list(runs[:20]), np.arange(20) % 2, length=16, step=4)
    X_test, _, _ = make_windows(list(runs[20:]), np.arange(20) % 2, length=16, step=8)
    assert fit_closed_form(X, y).predict_proba(X_test).max(1).mean() < 0.7


@pytest.mark.parametrize("length", [1, 2, 9, 130])
def test_one_row_per_class(length):
    X = np.random.default_rng(0).normal(size=(3, length)) + np.arange(3)[:, None]
    assert fit_closed_form(X, ["a", "b", "c"]).predict(X).tolist() == ["a", "b", "c"]


def test_constant_input_gives_equal_probabilities():
    X = np.ones((20, 2, 16))
    probabilities = fit_closed_form(X, np.arange(20) % 2).predict_proba(X)
    np.testing.assert_allclose(probabilities, 0.5, atol=1e-3)


def test_channel_constant_in_training_is_ignored():
    X, y = create_tones(12, 16)
    noise, X[:, 0] = X[:, 0].copy(), 0
    model = fit_closed_form(X, y)
    expected = model.predict_proba(X)
    X[:, 0] = 500 * noise
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


def test_sample_weights_decide_between_conflicting_labels():
    X, y = create_tones()
    weights = np.repeat([1.0, 20.0], len(y))
    model = fit_closed_form(np.vstack([X, X]), np.hstack([y, 1 - y]), weights)
    np.testing.assert_array_equal(model.predict(X), 1 - y)


def test_several_label_columns():
    def create_data(seed):
        X, tone = create_tones(60, seed=seed, class_count=3)
        level = np.arange(60) // 30
        X[:, 0] += level[:, None]
        return X, np.column_stack([tone, level])

    assert fit_closed_form(*create_data(0)).score(*create_data(1)) >= 0.95


def test_many_classes_use_only_calibrated_ridge():
    rng, y = np.random.default_rng(0), np.arange(1200) % 300
    X, X_test = rng.normal(size=(300, 16))[y] + 0.05 * rng.normal(size=(2, 1200, 16))
    model = fit_closed_form(X, y)
    assert get_ensemble(model).config.member_names == ("multiscale",)
    assert model.score(X_test, y) >= 0.98
    assert model.predict_proba(X_test).max(1).mean() > 0.9


def test_regression_of_two_amplitudes():
    rng = np.random.default_rng(0)
    y = rng.uniform(1, 3, (160, 2))
    X = y[:, :, None] * np.sin(rng.uniform(0, 7, (160, 2, 1)) + np.arange(32))
    model = NLCNNRegressor(solver="closed_form", random_state=0).fit(X[:120], y[:120])
    assert model.score(X[120:], y[120:]) > 0.9


def test_table_with_interaction():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    y = X["a"] * X["b"] > 0
    assert fit_closed_form(X[:300], y[:300]).score(X[300:], y[300:]) > 0.85


def test_images_are_refused():
    with pytest.raises(
        ValueError, match="solver='closed_form' takes series and tables"
    ):
        fit_closed_form(np.zeros((4, 3, 8, 8)), [0, 1, 0, 1])


def test_unit_exponents_apply_to_all_features():
    model = fit_closed_form(*create_tones(8, 130), learn_exponents=False, exponents=1.0)
    config = get_ensemble(model).config
    exponents = {config.spectral.energy_exponent, *config.spectral.envelope_exponents}
    for scales in (config.fine_scales, config.coarse_scales):
        exponents |= {scales.response_exponent, scales.distance_exponent}
        assert scales.ramp_limit is None
    assert exponents == {1}


def test_same_seed_gives_same_probabilities():
    X, y = create_tones(12, 16)
    first, second = (fit_closed_form(X, y).predict_proba(X + 0.3) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("length", "step", "expected"), [(16, 1, False), (16, 16, True), (64, 4, True)]
)
def test_auto_omits_members_only_for_short_sliding_windows(length, step, expected):
    runs = list(np.random.default_rng(0).normal(size=(2, 160, 2)))
    X, y, _ = make_windows(runs, [0, 1], length=length, step=step)
    model = NLCNNClassifier(max_epochs=1, random_state=0).fit(X, y)
    assert (get_ensemble(model) is not None) == expected


@pytest.mark.parametrize("estimator_type", [NLCNNClassifier, HBFNClassifier])
def test_auto_is_accurate_with_untrained_network_and_survives_saving(
    estimator_type, tmp_path
):
    model = estimator_type(max_epochs=1, random_state=0).fit(*create_tones())
    X_test, y_test = create_tones(seed=1)
    assert model.score(X_test, y_test) == 1
    sknl.save(model, tmp_path / "model.sknl")
    restored = sknl.load(tmp_path / "model.sknl").predict_proba(X_test)
    np.testing.assert_array_equal(restored, model.predict_proba(X_test))


def test_partial_fit_overrides_members():
    X, y = create_tones(16, 16)
    X[:, 0] += 3 * y[:, None]
    model = NLCNNClassifier(max_epochs=1, random_state=0).fit(X, y)
    for _ in range(60):
        model.partial_fit(X, 1 - y)
    assert model.score(X, 1 - y) == 1


def test_warm_start_after_partial_fit_inserts_class():
    X, y = create_tones(18, 16, class_count=3)
    model = NLCNNClassifier(max_epochs=1, warm_start=True, random_state=0)
    model.fit(X[y != 1], y[y != 1]).partial_fit(X, y, classes=[0, 1, 2])
    assert model.fit(X, y).score(X, y) == 1


def test_unequal_lengths_predict_and_export(tmp_path):
    def create_data(seed):
        X, y = create_tones(24, 200, seed)
        lengths = np.random.default_rng(seed).integers(100, 200, len(X))
        return [x[:, :length] for x, length in zip(X, lengths, strict=True)], y

    model = fit_closed_form(*create_data(0))
    X_test, y_test = create_data(1)
    assert model.score(X_test, y_test) == 1
    to_onnx(model, tmp_path / "model.onnx")
    runtime = OnnxClassifier(tmp_path / "model.onnx")
    rng = np.random.default_rng(2)
    X_test += [rng.normal(size=(2, length)) for length in (1, 2, 30, 150, 900)]
    expected = model.predict_proba(X_test)
    np.testing.assert_allclose(runtime.predict_proba(X_test), expected, atol=1e-4)
