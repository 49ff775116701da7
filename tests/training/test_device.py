"""The device path: simulated on the CPU, and run on CUDA where it is available."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_classifier
from torch.utils._python_dispatch import TorchDispatchMode

import sknl
from sknl import ExpAugmenter, FlipAugmenter, make_windows
from sknl._core.validation import validate_fit_input
from sknl._training import trainer
from sknl._training.dataset import WeightedDataset
from sknl._training.loaders import DeviceLoader, HostLoader, split_epoch
from tests.data import make_images, make_ragged_series, make_series, make_vectors

requires_cuda = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="requires a CUDA device"
)


def make_lazy_windows(seed=0):
    runs = np.random.default_rng(seed).normal(size=(6, 30, 3))
    runs[1::2, :, 0] += 4
    return make_windows(list(runs), [0, 1] * 3, length=8)[:2]


class SynchronizationCounter(TorchDispatchMode):
    """Records the operators that make a GPU wait, or that copy from the host."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        is_index = function is torch.ops.aten.index.Tensor
        if is_index:
            is_blocking = any(i is not None and i.dtype == torch.bool for i in args[1])
        else:
            is_copy = function is torch.ops.aten.lift_fresh.default and args[0].ndim
            is_blocking = is_copy or tags & set(function.tags)
        if is_blocking:
            self.names.append(str(function))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "make_data", [make_lazy_windows, make_series, make_ragged_series, make_images]
)
def test_device_loader_matches_host_loader(make_data):
    X, y = make_data()
    index = np.arange(1, len(y), 2)
    dataset = WeightedDataset(
        validate_fit_input(X)[0], index, y[index, None], index / 10, y[index]
    )
    positions = torch.tensor([5, 0, 11])
    expected = HostLoader(dataset, "cpu").get_batch(positions)
    actual = DeviceLoader(dataset, "cpu").get_batch(positions)
    actual = actual._replace(values=actual.values[..., : expected.values.shape[-1]])
    torch.testing.assert_close(actual._asdict(), expected._asdict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make_data", [make_lazy_windows, make_vectors, make_ragged_series, make_images]
)
@pytest.mark.parametrize(
    "name", ["NLCNNClassifier", "HBFNClassifier", "NLCNNRegressor"]
)
def test_step_does_not_synchronize(name, make_data, monkeypatch):
    counter, run_step = SynchronizationCounter(), trainer.Trainer._run_step
    step_sizes = []

    def run_counted_step(self, positions):
        step_sizes.append(len(positions))
        with counter:
            return run_step(self, positions)

    monkeypatch.setattr(trainer, "create_loader", DeviceLoader)
    monkeypatch.setattr(trainer.Trainer, "_run_step", run_counted_step)
    augmenter = FlipAugmenter() if make_data is not make_vectors else None
    model = getattr(sknl, name)(solver="gradient", max_epochs=2, augmenter=augmenter)
    model.fit(*make_data())
    assert len(step_sizes) >= 2
    assert counter.names == []
    with counter:
        torch.ones(2).nonzero().sum().item()
    assert len(counter.names) == 2


def test_epoch_batches_differ_in_size_by_at_most_one():
    batches = split_epoch(65, 32, np.random.default_rng(0), "cpu")
    assert [len(batch) for batch in batches] == [22, 22, 21]
    assert sorted(torch.cat(batches).tolist()) == list(range(65))


def test_learning_rate_cycle_peaks_after_one_fifth():
    factors = np.array([trainer.compute_cycle_factor(i, 1000) for i in range(1000)])
    assert factors.argmax() == 200
    np.testing.assert_allclose(
        factors[[0, 100, 200, 600, 999]], [0, 0.5, 1, 0.5, 0], atol=0.005
    )


@requires_cuda
@pytest.mark.parametrize(
    "make_data", [make_lazy_windows, make_vectors, make_images, make_ragged_series]
)
@pytest.mark.parametrize(
    "name", ["NLCNNClassifier", "HBFNClassifier", "NLCNNRegressor", "HBFNRegressor"]
)
def test_cuda_model_trains_and_moves_to_the_cpu(name, make_data, tmp_path):
    X, y = make_data()
    model = getattr(sknl, name)(
        device="cuda", max_epochs=40, augmenter=ExpAugmenter(), random_state=0
    )
    assert model.fit(X, y).partial_fit(X, y).score(*make_data(seed=1)) >= 0.7
    method = "predict_proba" if is_classifier(model) else "predict"
    expected = getattr(model, method)(X)
    sknl.save(model, tmp_path / "model.sknl")
    for restored in (
        sknl.load(tmp_path / "model.sknl"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_allclose(getattr(restored, method)(X), expected, atol=1e-4)
    assert b"cuda:" not in pickle.dumps(model)
    if make_data is make_lazy_windows:
        sknl.to_onnx(model, tmp_path / "model.onnx")
        actual = getattr(sknl.load_onnx(tmp_path / "model.onnx"), method)(X)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@requires_cuda
def test_cuda_graph_matches_direct_steps(monkeypatch):
    X, y = make_lazy_windows()
    model = sknl.NLCNNClassifier(
        solver="gradient", device="cuda", max_epochs=10, random_state=0
    )
    captured = model.fit(X, y).history_[:, "train_loss"]
    monkeypatch.setattr(trainer, "_MIN_GRAPH_STEP_COUNT", np.inf)
    direct = clone(model).fit(X, y).history_[:, "train_loss"]
    np.testing.assert_allclose(captured, direct, rtol=0.02)


@requires_cuda
def test_cuda_detector_matches_the_cpu():
    X = make_windows([np.random.default_rng(0).normal(size=(3000, 3))], length=8)[0]
    cpu, cuda = (
        sknl.NoveltyDetector(device=device, random_state=0).fit(X).score_samples(X)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(cuda, cpu, rtol=0.01)
