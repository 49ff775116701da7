"""WindowSplit, split_windows and the internal splits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from sknl import WindowSplit, make_windows, split_windows
from sknl._core.input_spec import Layout
from sknl._core.validation import validate_fit_input
from sknl._windows.folds import (
    estimate_independent_row_count,
    get_held_out_folds,
    split_validation,
)
from sknl._windows.overlap import estimate_overlap_rows, has_serial_dependence

RUN_COUNTS = st.lists(st.integers(1, 6), min_size=1, max_size=4)


def make_unique_windows(runs_per_class, length=6, step=1, onset=0):
    """Return windows in which every sample has a unique value."""
    faults = np.repeat(np.arange(len(runs_per_class)), runs_per_class)
    runs = np.arange(len(faults) * 90).reshape(-1, 90, 1)
    labels = [np.where(np.arange(90) < onset, 0, fault) for fault in faults]
    return make_windows(runs, labels, length=length, step=step)


def make_walk_windows(length, step, sample_count=110):
    """Return windows of two random walks, whose first sensor is constant."""
    runs = np.random.default_rng(0).normal(size=(2, sample_count * step, 3)).cumsum(1)
    runs[..., 0] = 7
    return make_windows(runs, [0, 1], length, step)


def has_overlap(first, second):
    distance = np.abs(np.subtract.outer(first.start, second.start))
    return (np.equal.outer(first.run, second.run) & (distance < first.shape[2])).any()


def flatten_rows(X):
    return np.asarray(X).reshape(len(X), -1)


def to_named_frame(values):
    return pd.DataFrame(values).add_prefix("lag ")


@given(
    RUN_COUNTS,
    st.integers(2, 5),
    st.integers(1, 3),
    st.sampled_from([0, 30]),
    st.sampled_from(["lazy", "shuffled", "array", "no groups"]),
)
def test_folds_have_no_common_sample(runs_per_class, n_splits, step, onset, form):
    X, y, groups = make_unique_windows(runs_per_class, step=step, onset=onset)
    if form == "shuffled":
        order = np.random.default_rng(0).permutation(len(y))
        X, y, groups = X[order], y[order], groups[order]
    arguments = (
        np.asarray(X) if form == "array" else X,
        y,
        None if form == "no groups" else groups,
    )
    splitter = WindowSplit(n_splits, cut_runs=min(runs_per_class) == 1)
    splits = list(splitter.split(*arguments))
    assert len(splits) == splitter.get_n_splits(*arguments)
    for train, test in splits:
        assert not has_overlap(X[train], X[test])
        assert set(y[train]) == set(y)
        if min(runs_per_class) >= n_splits:
            assert set(y[test]) == set(y)
        if min(runs_per_class) > 1:
            assert len(splits) == min(n_splits, sum(runs_per_class))
            assert not set(groups[train]) & set(groups[test])
            assert len(train) + len(test) == len(y)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y)))


def test_cutting_the_only_run_is_explicit():
    X, y, groups = make_unique_windows([6, 2, 1])
    for split in (lambda: next(WindowSplit().split(X, y)), lambda: split_windows(X, y)):
        with pytest.raises(
            ValueError, match="class 2 occurs in only one run.*cut_runs"
        ):
            split()
    for train, test in WindowSplit(3, cut_runs=True).split(X, y, groups):
        assert set(groups[train]) & set(groups[test]) == {8}
    X_train, X_test, _, y_test = split_windows(X, y, cut_runs=True)
    assert set(X_train.run) & set(X_test.run) == {8}
    assert set(y_test) == {0, 1, 2}


def test_single_run_is_split_between_episodes():
    episode = np.arange(600) // 100
    X, y, _ = make_windows(np.zeros(600), episode % 2, length=6)
    splits = list(WindowSplit().split(X, y))
    assert [set(episode[X.start[test] + 5]) for _, test in splits] == [
        {0, 1},
        {2, 3},
        {4, 5},
    ]
    assert not any(has_overlap(X[train], X[test]) for train, test in splits)
    assert split_windows(X, y)[1].start.tolist() == list(range(395, 595))
    with pytest.raises(ValueError, match="only one episode"):
        split_windows(X[:190], y[:190])


def test_groups_may_be_coarser_than_runs():
    X, y, runs = make_unique_windows([6, 6])
    machine = np.array(list("abc"))[runs % 3]
    for _, test in WindowSplit(3).split(X, y, machine):
        assert len(set(machine[test])) == 1
    assert set(split_windows(X, y, groups=machine)[1].run) == {2, 5, 8, 11}


def test_gap_is_in_samples():
    X, y, _ = make_unique_windows([1])
    for train, test in WindowSplit(3, gap=5).split(X, y):
        samples = np.asarray(X[train]).flatten(), np.asarray(X[test]).flatten()
        assert np.abs(np.subtract.outer(*samples)).min() == 6


def test_insufficient_data_raises():
    X, y, groups = make_unique_windows([1, 1], length=60)
    with pytest.raises(ValueError, match="too few windows of class 0"):
        next(WindowSplit(3, cut_runs=True).split(X, y, groups))
    with pytest.raises(ValueError, match="n_splits"):
        WindowSplit(1)
    with pytest.raises(ValueError, match="test_size=62 leaves no training window"):
        split_windows(X, y, 62, cut_runs=True)


@pytest.mark.parametrize("run_count", [1, 4])
@pytest.mark.parametrize(
    "make_targets",
    [
        lambda rng, run: rng.normal(size=90),
        lambda rng, run: np.arange(90)[::-1] + 7 * run,
        lambda rng, run: rng.normal(size=(90, 2)),
        lambda rng, run: np.where(np.arange(90) % 4, np.nan, rng.normal(size=90)),
        lambda rng, run: np.full((90, 2), [run % 2, run // 2]),
    ],
)
def test_continuous_and_multiple_targets(make_targets, run_count):
    rng = np.random.default_rng(0)
    targets = [make_targets(rng, run) for run in range(run_count)]
    X, y, _ = make_windows(np.zeros((run_count, 90, 1)), targets, length=6)
    pairs = [(X[train], X[test]) for train, test in WindowSplit(4).split(X, y)]
    assert len(pairs) == 4
    for X_train, X_test in [*pairs, split_windows(X, y)[:2]]:
        assert not has_overlap(X_train, X_test)
        assert len(X_test) == pytest.approx(len(X) / 4, abs=1)
        assert run_count == 1 or not set(X_train.run) & set(X_test.run)


def test_split_windows_holds_out_whole_runs():
    X, y, _ = make_unique_windows([8, 4, 2])
    X_train, X_test, y_train, y_test = split_windows(X, pd.Series(y))
    assert set(X_test.run) == {6, 7, 11, 13}
    assert len(X_train) + len(X_test) == len(X)
    assert y_train.tolist() == y[X_train.row_ids].tolist()
    assert y_test.tolist() == y[X_test.row_ids].tolist()
    draws = [set(split_windows(X, y, random_state=seed)[1].run) for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]
    assert split_windows(X, None)[2:] == (None, None)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda X: to_named_frame(X).assign(shift="night")]
)
def test_frames_of_windows_get_a_gap(convert):
    X, y, groups = make_walk_windows(8, 1)
    frame = convert(flatten_rows(X))
    for train, test in WindowSplit(3, cut_runs=True).split(frame, y, groups):
        assert not has_overlap(X[train], X[test])


def split_plain_rows(values, strata):
    rows, spec = validate_fit_input(values, Layout.VECTOR)
    return split_validation(rows, np.arange(len(rows)), strata, spec, 0.1)


@pytest.mark.parametrize(("length", "step"), [(8, 1), (32, 1), (32, 5), (32, 16)])
@pytest.mark.parametrize(
    "transform",
    [
        flatten_rows,
        lambda X: scale(flatten_rows(X)),
        lambda X: to_named_frame(flatten_rows(X.transpose(0, 2, 1))),
        lambda X: to_named_frame(flatten_rows(X[..., ::-1])),
        lambda X: X * np.where(np.arange(len(X)) % 20, 1, 1.3)[:, None, None],
    ],
)
def test_early_stopping_detects_overlap_in_plain_rows(transform, length, step):
    X, y, _ = make_walk_windows(length, step)
    train, validation = split_plain_rows(transform(np.asarray(X)), y)
    assert not has_overlap(X[train], X[validation])
    assert train.mean() > 0.25


@pytest.mark.parametrize("has_strata", [True, False])
@pytest.mark.parametrize("component_count", [2, 10])
@pytest.mark.parametrize("is_walk", [True, False])
def test_early_stopping_after_pca(is_walk, component_count, has_strata):
    runs = np.random.default_rng(0).normal(size=(2, 200, 3))
    X, y, _ = make_windows(runs.cumsum(1) if is_walk else runs, [0, 1])
    values = PCA(component_count, random_state=0).fit_transform(flatten_rows(X))
    train, validation = split_plain_rows(values, y if has_strata else None)
    assert not has_overlap(X[train], X[validation])
    assert train.mean() > 0.35


@pytest.mark.parametrize("count", [12, 40, 500])
def test_independent_rows_get_no_gap(count):
    noise = np.random.default_rng(0).normal(size=(count, 3, 50))
    assert estimate_overlap_rows(noise) == estimate_overlap_rows(noise.cumsum(2)) == 1
    index, strata = np.arange(count), np.arange(count) * 2 // count
    vectors = noise[:, 0] + 9 * strata[:, None]
    assert not has_serial_dependence(vectors, index, strata)
    assert estimate_independent_row_count(vectors, index) == count
    for train, test in get_held_out_folds(vectors, index, strata, 3):
        assert len(train) + len(test) == count
        assert strata[test].mean() == 0.5


@given(RUN_COUNTS, st.sampled_from([6, 50, 90]), st.booleans())
def test_held_out_folds_keep_every_stratum(runs_per_class, length, has_strata):
    X, y, _ = make_unique_windows(runs_per_class, length)
    index = np.random.default_rng(0).permutation(len(y))[: len(y) * 3 // 4]
    folds = get_held_out_folds(X, index, y[index] if has_strata else None, 4)
    for train, test in folds:
        train, test = index[train], index[test]
        assert not has_overlap(X[train], X[test])
        assert not has_strata or set(y[train]) == set(y[index])
    if length == 6:
        tested = np.concatenate([test for _, test in folds])
        assert sorted(tested) == list(range(len(index)))


def test_early_stopping_holds_out_whole_runs_if_there_are_four():
    X, y, groups = make_unique_windows([4, 2])
    train, validation = split_plain_rows(X, y)
    assert set(groups[validation]) == {3, 5}
    assert set(groups[train]) == {0, 1, 2, 4, 5}
    assert not has_overlap(X[train], X[validation])


@pytest.mark.parametrize(("step", "expected"), [(1, 30), (3, 30), (12, 16)])
def test_independent_row_count_of_windows(step, expected):
    X, _, _ = make_unique_windows([2], step=step)
    assert estimate_independent_row_count(X, np.arange(len(X))) == expected
