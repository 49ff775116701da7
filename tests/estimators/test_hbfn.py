import copy

import numpy as np
import pytest
import torch
from sklearn.datasets import make_circles
from sklearn.model_selection import GridSearchCV

from sknl import (
    ExpAugmenter,
    HBFNClassifier,
    NLCNNClassifier,
)
from sknl._models.batch import Batch
from sknl._training import feature_cache
from sknl._training.online import OnlineRule, StepSizes
from tests.callbacks import Interrupter
from tests.data import make_images, make_series, make_vectors

KERNELS = ["gaussian", "cauchy", "epanechnikov"]
FIELDS = ["spherical", "diagonal", "low_rank", "full"]
LOSSES = ["cross_entropy", "squared_error"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_head_separates_concentric_circles(kernel, field, loss):
    X, y = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    model = HBFNClassifier(
        kernel=kernel, field=field, loss=loss, n_neurons=8, max_epochs=15
    )
    assert (
        model.set_params(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:])
        > 0.97
    )
    probabilities = model.predict_proba(X * 20)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)


def test_centres_initialize_from_data_and_train_only_if_tuned():
    X, y = make_vectors()
    model = HBFNClassifier(n_neurons=3, init="samples", tune="weights", random_state=0)
    assert np.abs(model.fit(X, y).centres_[:, None] - X).max(2).min(1).max() < 0.2
    means = [X[y == label].mean(0) for label in range(3)]
    start = model.set_params(init="kmeans").fit(X, y).centres_
    np.testing.assert_allclose(start, means, atol=0.2)
    widths = model.net_.module_.head.basis.log_diagonal
    assert (widths == widths[0, 0]).all()
    np.testing.assert_array_equal(
        model.set_params(tune="all", centre_rate=0).fit(X, y).centres_, start
    )
    assert (
        np.abs(model.set_params(centre_rate=0.04).fit(X, y).centres_ - start).max()
        > 0.2
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_online_rule_matches_autograd(kernel, field, loss):
    X, y = make_vectors()
    model = HBFNClassifier(
        kernel=kernel, field=field, loss=loss, n_neurons=5, max_epochs=2
    )
    network = model.set_params(random_state=0).fit(X, y).net_.module_
    head = network.head
    reference = copy.deepcopy(head).double()
    batch = Batch(torch.tensor(X[:5]), targets=torch.tensor(y[1:6, None]))
    sizes = StepSizes(output=4e-4, centers=3e-4, widths=2e-4, directions=1e-4)
    sizes_by_name = {
        "output.weight": sizes.output,
        "output.bias": sizes.output,
        "basis.centres": sizes.centers,
        "basis.log_diagonal": sizes.widths,
        "basis.factor": sizes.directions,
    }
    initial = copy.deepcopy(reference.state_dict())
    z = head.embed_features(batch.values).double()
    OnlineRule(network, head, sizes, max_weight=1).run_step(batch)
    for row, label in zip(z, batch.targets, strict=True):
        reference.zero_grad()
        scores = reference.output(reference.basis(row[None]))
        network.task.compute_loss(scores, label[None]).backward()
        for name, parameter in reference.named_parameters():
            parameter.data -= sizes_by_name[name] * parameter.grad
    for name, parameter in head.named_parameters():
        expected_change = reference.get_parameter(name) - initial[name]
        error = (parameter - initial[name] - expected_change).abs().max()
        assert error < 0.01 * expected_change.abs().max() + 1e-6


def test_stream_is_independent_of_call_size_after_warm_up():
    X, y = make_vectors(n=560)
    model = HBFNClassifier(random_state=0).partial_fit(X[:520], y[:520], [0, 1, 2])
    restored = copy.deepcopy(model).partial_fit(X[520:], y[520:])
    for row in range(520, 560):
        model.partial_fit(X[[row]], y[[row]])
    np.testing.assert_allclose(
        model.predict_proba(X), restored.predict_proba(X), atol=1e-4
    )


@pytest.mark.parametrize(
    ("kernel", "loss"),
    [("gaussian", "cross_entropy"), ("epanechnikov", "squared_error")],
)
def test_online_rule_tracks_drifting_stream(kernel, loss):
    rng = np.random.default_rng(0)
    model = HBFNClassifier(kernel=kernel, loss=loss, n_neurons=9, random_state=0)
    scores = []
    for progress in np.linspace(0, 1, 50):
        y = rng.integers(3, size=400)
        angle = 2 * np.pi * (y / 3 + progress)
        X = rng.normal(3 * progress, size=(400, 4))
        X[:, :2] += 4 * np.c_[np.cos(angle), np.sin(angle)]
        if progress:
            scores.append(model.score(X, y))
        model.partial_fit(X, y, classes=[0, 1, 2])
    assert min(scores) > 0.9


def test_class_weight_shifts_stream_probabilities():
    X, y = np.zeros((3000, 2)), np.arange(3000) % 2
    model = HBFNClassifier(class_weight={1: 4}, random_state=0).partial_fit(
        X, y, [0, 1]
    )
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.8, abs=0.08)


def test_fixed_fields_ignore_a_dominant_nuisance_direction():
    rng = np.random.default_rng(0)
    y = np.arange(1000) % 2
    X = rng.normal(size=(1000, 20)) + 6 * rng.normal(size=(1000, 1))
    X[:, :10] += 2 * y[:, None]
    model = HBFNClassifier(n_neurons=2, tune="weights", init="samples", random_state=0)
    assert model.fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9


def test_nearest_centres():
    X, y = make_vectors()
    model = HBFNClassifier(n_neurons=6, random_state=0).fit(X, y)
    distances, indices = model.nearest_centres(model.centres_, k=2)
    assert indices[:, 0].tolist() == list(range(6))
    np.testing.assert_allclose(distances[:, 0], 0, atol=1e-4)
    assert (distances[:, 1] > 1e-3).all()


class CountingBackbone(torch.nn.Module):
    row_count = 0

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)

    def forward(self, x):
        assert 0 <= x.min() <= x.max() <= 1
        CountingBackbone.row_count += len(x)
        return self.norm(self.conv(x - 0.5)).abs()


def test_frozen_features_are_computed_once(tmp_path):
    X, y = make_images()
    model = HBFNClassifier(backbone=CountingBackbone(), random_state=0)
    CountingBackbone.row_count = 0
    model.fit(X, y)
    assert len(X) <= CountingBackbone.row_count < 1.5 * len(X)
    assert model.score(*make_images(seed=1)) == 1
    CountingBackbone.row_count = 0
    grid = {"n_neurons": [2, 4, 8]}
    search = GridSearchCV(
        model.set_params(memory=tmp_path, max_epochs=3), grid, cv=2
    ).fit(X, y)
    assert CountingBackbone.row_count < 4 * len(X)  # Without the cache it is 7 times.
    assert search.best_score_ == 1
    model.backbone.conv.weight.data.neg_()
    CountingBackbone.row_count = 0
    model.fit(X, y)
    assert CountingBackbone.row_count >= len(X)


@pytest.mark.parametrize("epochs", [0, 2])
def test_only_fine_tuning_changes_the_backbone_copy(epochs):
    original = CountingBackbone()
    model = HBFNClassifier(
        backbone=original, max_epochs=3, fine_tune_epochs=epochs, random_state=0
    )
    trained = (
        model.set_params(augmenter=ExpAugmenter())
        .fit(*make_images())
        .net_.module_.encoder.module
    )
    assert len(model.history_) == 3 + epochs
    assert torch.equal(original.conv.weight, CountingBackbone().conv.weight)
    assert torch.equal(trained.norm.running_mean, original.norm.running_mean)
    change = (trained.conv.weight - original.conv.weight).abs().max().item()
    assert change == pytest.approx(epochs * model.fine_tune_rate, rel=0.1)


def test_uint8_and_float_images_give_same_model():
    X, y = make_images()
    model = HBFNClassifier(backbone=CountingBackbone(), max_epochs=3, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    other = X.transpose(0, 2, 3, 1) / 255
    np.testing.assert_allclose(
        model.fit(other, y).predict_proba(other), expected, atol=1e-3
    )


def test_nlcnn_backbone_accepts_nested_parameters():
    model = HBFNClassifier(backbone=NLCNNClassifier(max_epochs=5), max_epochs=5)
    model.set_params(backbone__n_filters=5).fit(*make_series())
    assert model.net_.module_.encoder.convolutions[0].out_channels == 5
    assert not hasattr(model.backbone, "net_")
    model.set_params(warm_start=True, backbone__n_filters=16)
    with pytest.raises(ValueError, match="'backbone__n_filters' has changed from 5"):
        model.fit(*make_series())


class QuantileBackbone(torch.nn.Module):
    def __init__(self, q):
        super().__init__()
        self.q = q

    def forward(self, x):
        return x.flatten(2).quantile(self.q, 2)


def test_cache_distinguishes_backbones_with_equal_weights(tmp_path):
    X, y = make_images()
    models = [
        HBFNClassifier(backbone=QuantileBackbone(q), memory=tmp_path, max_epochs=1)
        for q in (0.1, 0.9)
    ]
    low, high = (model.fit(X, y).features(X) for model in models)
    assert (low < high).all()


def test_early_stopping_uses_no_gap_for_independent_vectors():
    model = HBFNClassifier(early_stopping=True, max_epochs=1, random_state=0).fit(
        *make_vectors(300, 50)
    )
    assert sum(model.history_[0, "batches", :, "train_batch_size"]) >= 268


def test_interrupt_in_fine_tuning_rolls_back():
    X, y = make_series()
    model = HBFNClassifier(
        max_epochs=2, warm_start=True, fine_tune_epochs=1, random_state=0
    ).fit(X, y)
    expected = model.predict_proba(X)

    class FineTuningInterrupter(Interrupter):
        def on_epoch_end(self, net, **kwargs):
            if net.lr == model.fine_tune_rate:
                super().on_epoch_end(net)

    model.set_params(callbacks=[FineTuningInterrupter()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, 1 - y)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_lazy_features_give_same_model(monkeypatch):
    X, y = make_series(n=3000, length=4)
    model = HBFNClassifier(solver="gradient", max_epochs=1, random_state=0)
    stored = model.fit(X, y).predict_proba(X[:50])
    counts, compute = [], feature_cache.evaluate_rows

    def count_rows(*args):
        counts.append(len(args[-1]))
        return compute(*args)

    monkeypatch.setattr(feature_cache, "evaluate_rows", count_rows)
    monkeypatch.setattr(feature_cache, "MAX_STORED_ELEMENTS", 0)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X[:50]), stored, atol=1e-3)
    assert max(counts) < len(X)


def test_sparse_backbone_features_do_not_dominate_distance():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    X = rng.normal(0, 0.001, (500, 60, 1)) + (rng.random((500, 60, 1)) < 0.2)
    X[:, :4, 0] = rng.normal(2 * y[:, None], 1, (500, 4))
    model = HBFNClassifier(backbone=torch.nn.Flatten(), random_state=0)
    assert model.fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9


def test_auto_solver_averages_the_logits_of_the_backbone():
    X, y = make_series()
    network = HBFNClassifier(max_epochs=2, random_state=0).fit(X, y).net_.module_
    features, head = network.encoder(Batch(torch.tensor(X))), network.head
    output = head(features)
    expected = (
        0.15 * 1.4 * output.branch_scores[0]
        + 0.85 * head.backbone_head(features).scores
    )
    torch.testing.assert_close(output.scores, expected)


def test_confidence_on_series_matches_accuracy():
    y = np.arange(400) % 10
    X = np.random.default_rng(0).normal(size=(400, 10, 8))
    X[np.arange(400), y] += 3
    model = HBFNClassifier(max_epochs=20, random_state=0).fit(X[:200], y[:200])
    confidence = model.predict_proba(X[200:]).max(1).mean()
    assert confidence == pytest.approx(model.score(X[200:], y[200:]), abs=0.05)
