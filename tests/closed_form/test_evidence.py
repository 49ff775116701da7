"""The bounded sample of rows that the members are fitted on."""

import numpy as np
import pytest

from sknl._training.closed_form.evidence import MAX_ROW_COUNT, select_training_rows
from sknl._training.dataset import WeightedDataset


def select_strata(strata):
    count = len(strata)
    rows = np.random.default_rng(0).normal(size=(count, 1, 4))
    dataset = WeightedDataset(
        rows, np.arange(count), strata[:, None], np.ones(count), strata
    )
    return select_training_rows(dataset).strata


def test_sample_retains_proportions_and_rare_classes():
    counts = np.bincount(select_strata(np.repeat([0, 1, 2], [30_000, 10_000, 3])))
    np.testing.assert_allclose(counts, [3072, 1024, 3], rtol=0.01)


def test_sample_is_bounded_for_more_strata_than_rows():
    assert len(select_strata(np.arange(20_000))) == pytest.approx(MAX_ROW_COUNT, 0.01)
