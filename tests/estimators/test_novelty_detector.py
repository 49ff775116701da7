import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import sknl
from sknl import NoveltyDetector
from sknl._core.unsupported import FailedSensorWarning
from tests.estimators.processes import cut_windows, simulate_process

MODE_SHIFTS = np.array([[0, 0, 0, 0, 0, 0], [20, 0, 9, 0, 30, 0], [0, 25, 0, 14, 0, 0]])


@pytest.fixture(scope="module")
def detector():
    return NoveltyDetector().fit(cut_windows(simulate_process(2000, 0)))


@pytest.fixture
def windows():
    return np.asarray(cut_windows(simulate_process(3200, 1), step=32))


def get_alarm_rate(model, X):
    return (model.predict(X) == -1).mean()


@parametrize_with_checks([NoveltyDetector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_outlier_conventions(detector, windows):
    windows[::2, 0] += 1
    scores = detector.score_samples(windows)
    decisions = detector.decision_function(windows)
    np.testing.assert_array_equal(decisions, scores - detector.offset_)
    np.testing.assert_array_equal(detector.predict(windows), np.sign(decisions))
    assert scores[::2].max() < scores[1::2].min() <= 0
    assert detector.n_modes_ == 1


@pytest.mark.parametrize("length", [1, 4, 32])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_false_alarm_rate_on_new_runs(rate, length):
    X_new = cut_windows(simulate_process(20000, 99), length=length, step=8)
    rates = []
    for seed in range(3):
        X = cut_windows(simulate_process(1000, seed), length=length)
        model = NoveltyDetector(false_alarm_rate=rate).fit(X)
        rates.append(get_alarm_rate(model, X_new))
    assert max(rates) <= 2 * rate
    assert np.mean(rates) >= rate / 10


def test_threshold_covers_variation_between_runs():
    def simulate_run(seed):
        return simulate_process(200, seed) + np.random.default_rng(seed).normal(size=6)

    model = NoveltyDetector(false_alarm_rate=0.05)
    model.fit(cut_windows(*map(simulate_run, range(10))))
    X_new = cut_windows(*map(simulate_run, range(100, 200)), step=16)
    assert get_alarm_rate(model, X_new) <= 0.1


def test_training_rows_are_normal_with_few_samples_per_sensor():
    run = np.random.default_rng(0).normal(size=(400, 50))
    assert (
        get_alarm_rate(NoveltyDetector().fit(cut_windows(run)), cut_windows(run)) == 0
    )


def add_offset(series):
    return series + 0.6


def add_noise(series):
    return series + 0.5 * np.random.default_rng(0).normal(size=series.shape)


def add_oscillation(series):
    return series + 0.6 * np.sin(2.0 * np.arange(series.shape[1]))


def add_early_spike(series):
    return series + 4.0 * (np.arange(series.shape[1]) == 8)


@pytest.mark.parametrize(
    "fault", [add_offset, add_noise, add_oscillation, add_early_spike]
)
def test_fault_within_sensor_range_is_detected_and_attributed(detector, windows, fault):
    windows[:, 2] = fault(windows[:, 2])
    assert get_alarm_rate(detector, windows) > 0.95
    contributions = detector.compute_contributions(windows)
    assert (contributions.argmax(axis=1) == 2).mean() > 0.95
    assert contributions.min() >= 0
    np.testing.assert_allclose(
        contributions.sum(axis=1), -detector.score_samples(windows), rtol=1e-6
    )


@pytest.mark.parametrize("length", [1, 32])
@pytest.mark.parametrize("mode_order", [[0, 1, 2], [0, 1, 2, 1, 0, 2] * 2])
def test_operating_modes(mode_order, length):
    def simulate_modes(seed):
        modes = np.repeat(mode_order, 3000 // len(mode_order))
        return simulate_process(3000, seed) + MODE_SHIFTS[modes]

    model = NoveltyDetector().fit(cut_windows(simulate_modes(0), length=length))
    assert model.n_modes_ == 3
    assert get_alarm_rate(model, cut_windows(simulate_modes(1), length=length)) <= 0.02
    between_modes = simulate_process(500, 2) + MODE_SHIFTS[1] / 2
    assert get_alarm_rate(model, cut_windows(between_modes, length=length)) == 1
    biased = simulate_process(500, 3) + MODE_SHIFTS[2] + [0, 0, 1.5, 0, 0, 0]
    assert get_alarm_rate(model, cut_windows(biased, length=length)) > 0.95


@pytest.mark.parametrize(
    "signal",
    [
        pytest.param(np.linspace(0, 30, 1000), id="drift"),
        pytest.param(np.linspace(0, 3, 1000).round(), id="quantized_drift"),
        pytest.param(10.0 * (np.arange(1000) // 4 % 2), id="square_wave"),
    ],
)
def test_single_sensor_pattern_is_not_a_mode(signal):
    run = np.column_stack([simulate_process(1000, 0), signal])
    assert NoveltyDetector().fit(cut_windows(run)).n_modes_ == 1


def test_continued_drift_raises_no_alarm():
    run = simulate_process(1000, 0)
    noise = 0.01 * np.random.default_rng(1).normal(size=1000)
    run = np.column_stack([run, 70 + np.linspace(0, 2, 1000) + noise])
    model = NoveltyDetector().fit(cut_windows(run[:500]))
    assert get_alarm_rate(model, cut_windows(run[500:])) <= 0.02


@pytest.mark.parametrize("failure", ["zero", "sentinel", "frozen"])
def test_failed_sensor_raises_alarm_and_is_named(detector, windows, failure):
    windows[:, 4] = {"zero": 0, "sentinel": -9999, "frozen": windows[:, 4, :1]}[failure]
    expected = np.tile(np.arange(6) == 4, (len(windows), 1))
    np.testing.assert_array_equal(detector.detect_failed_sensors(windows), expected)
    assert (detector.compute_contributions(windows).argmax(axis=1) == 4).all()
    with pytest.warns(FailedSensorWarning):
        assert get_alarm_rate(detector, windows) == 1


def test_all_sensors_failed_raises_alarm(detector, windows):
    with pytest.warns(FailedSensorWarning):
        assert get_alarm_rate(detector, 0 * windows - 9999) == 1


def test_coarsely_quantized_sensor_is_not_frozen():
    run = simulate_process(2000, 0)
    amplitude = np.repeat([0.5, 3, 3, 3], 500)
    counts = (amplitude * np.random.default_rng(0).normal(size=2000)).round()
    X = cut_windows(np.column_stack([run, counts]))
    window = np.asarray(X[:1])
    window[0, 5:] = window[0, 5:, :1]
    failed_sensors = NoveltyDetector().fit(X).detect_failed_sensors(window)
    assert np.flatnonzero(failed_sensors).tolist() == [5]


def test_constant_sensor_is_normal_until_it_changes():
    run = np.column_stack([simulate_process(1200, 0), np.full(1200, 50.0)])
    model = NoveltyDetector().fit(cut_windows(run[:800]))
    assert get_alarm_rate(model, cut_windows(run[800:])) <= 0.02
    run[:, 6] = 50.5
    assert get_alarm_rate(model, cut_windows(run[800:])) == 1


@pytest.mark.parametrize(
    ("index", "reading"), [([700], 18), ([700], -9999), (slice(50, None, 150), -9999)]
)
def test_glitch_in_training_does_not_hide_faults(windows, index, reading):
    run = simulate_process(2000, 0)
    run[index, 2] = reading
    model = NoveltyDetector().fit(cut_windows(run))
    assert get_alarm_rate(model, windows) <= 0.02
    windows[:, 2] += 0.6
    assert get_alarm_rate(model, windows) > 0.95
    windows[:, 2, 5] = -9999
    assert model.detect_failed_sensors(windows)[:, 2].all()


def test_recurring_spikes_are_normal():
    runs = [simulate_process(2000, seed) for seed in (0, 1)]
    for run in runs:
        run[50::150, 2] += 15
    model = NoveltyDetector().fit(cut_windows(runs[0]))
    assert get_alarm_rate(model, cut_windows(runs[1])) <= 0.02


def test_missing_readings_in_training_are_imputed(windows):
    run = simulate_process(2000, 0)
    run[700:760, 2] = run[::97, 1] = np.nan
    model = NoveltyDetector().fit(cut_windows(run, missing="impute"))
    assert get_alarm_rate(model, windows) <= 0.02
    windows[:, 2] += 0.6
    assert get_alarm_rate(model, windows) > 0.95


def test_vectors_in_data_frame():
    columns = list("abcdef")
    X, X_new = (
        pd.DataFrame(simulate_process(1000, seed, 0), columns=columns)
        for seed in (0, 1)
    )
    model = NoveltyDetector().fit(X)
    assert model.feature_names_in_.tolist() == columns
    assert get_alarm_rate(model, X_new) <= 0.02
    X_new["c"] += 1.5
    assert get_alarm_rate(model, X_new) > 0.95


def test_wide_input_is_modelled_in_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 301))
    X[:, 300] = X[:, 299] + 0.01 * rng.normal(size=1600)
    model, X_new = NoveltyDetector().fit(X[:1500]), X[1500:]
    X_new[:, 300] += 1
    assert get_alarm_rate(model, X_new) == 1
    assert set(model.compute_contributions(X_new).argmax(axis=1)) <= {299, 300}


def test_score_is_invariant_to_units_and_window_order(detector, windows):
    gains = np.array([1e-6, 1, 1e6, -2, 3, 0.5])
    X = cut_windows(simulate_process(2000, 0) * gains)
    model = NoveltyDetector().fit(X[np.random.default_rng(0).permutation(len(X))])
    np.testing.assert_allclose(
        model.score_samples(windows * gains[:, None]),
        detector.score_samples(windows),
        rtol=1e-3,
    )


def test_calibrate_threshold(detector):
    model = copy.deepcopy(detector).set_params(false_alarm_rate=0.1)
    shift = [0, 0, 0.2, 0, 0, 0]
    X, X_new = (cut_windows(simulate_process(20000, s) + shift, step=8) for s in (1, 2))
    assert get_alarm_rate(model, X_new) > 0.3
    assert model.calibrate_threshold(X) is model
    assert get_alarm_rate(model, X_new) == pytest.approx(0.1, abs=0.03)
    expected_offset = model.offset_
    with pytest.raises(ValueError, match="too short to estimate a false alarm rate"):
        model.calibrate_threshold(X[:3])
    assert model.offset_ == expected_offset


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (cut_windows(simulate_process(100, 0)), "too short to estimate"),
        (np.zeros((20, 3, 8, 8)), "vectors or windows of one length"),
        ([np.zeros((2, 9)), np.zeros((2, 10))], "vectors or windows of one length"),
        (np.full((20, 3), np.nan), "NaN"),
    ],
)
def test_invalid_input_leaves_model_unchanged(detector, X, message):
    model = copy.copy(detector)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert model.state_ is detector.state_


def test_unfitted_attributes_raise():
    with pytest.raises(NotFittedError):
        _ = NoveltyDetector().offset_
    with pytest.raises(ValueError, match="false_alarm_rate"):
        NoveltyDetector(false_alarm_rate=0).fit(np.zeros((20, 3)))


def test_save_and_pickle_round_trip(detector, windows, tmp_path):
    sknl.save(detector, tmp_path / "detector.sknl")
    expected = detector.decision_function(windows)
    for restored in (
        sknl.load(tmp_path / "detector.sknl"),
        pickle.loads(pickle.dumps(detector)),
    ):
        assert restored.get_params() == detector.get_params()
        np.testing.assert_array_equal(restored.decision_function(windows), expected)


def test_global_torch_state_is_ignored_and_preserved(detector, windows):
    rng_state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            model = NoveltyDetector().fit(cut_windows(simulate_process(2000, 0)))
            scores = model.score_samples(windows)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(scores, detector.score_samples(windows))
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_matches_cpu(detector, windows):
    model = NoveltyDetector(device="cuda").fit(cut_windows(simulate_process(2000, 0)))
    np.testing.assert_allclose(
        model.score_samples(windows), detector.score_samples(windows), rtol=1e-6
    )
