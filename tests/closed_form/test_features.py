"""The fixed features, against formulas written with NumPy and SciPy."""

import numpy as np
import pytest
import torch
from scipy import signal

from sknl._core.input_spec import InputSpec, Layout
from sknl._models.closed_form.multiscale import MultiscaleConfig, MultiscaleFeatures
from sknl._models.closed_form.quantiles import QuantileConfig, QuantileFeatures
from sknl._models.closed_form.spectra import PowerSpectrum, SpectralFeatures
from sknl._models.tasks import ClassificationConfig, ClassificationTask
from sknl._training.closed_form.plan import plan_ensemble


def create_series(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def extract_reference_patches(series, dilation, stride):
    kernel = np.ones(dilation + 1 - dilation % 2)
    kernel[[0, -1]] = 1 if dilation % 2 else 0.5
    padded = np.pad(series, dilation // 2, "edge")
    smoothed = np.convolve(padded, kernel / dilation, "valid")
    last = (len(series) - 1) // stride * stride
    index = np.arange(0, len(series), stride)[:, None] + dilation * np.arange(-2, 3)
    return smoothed[index.clip(0, last)]


# 700 rows need several blocks per group.
@pytest.mark.parametrize("row_count", [2, 700])
@pytest.mark.parametrize(("stride", "dilations"), [(1, (1, 3)), (2, (2, 6))])
def test_multiscale_features_match_formula(stride, dilations, row_count):
    config = MultiscaleConfig(stride, dilations, 5, 1, 16, 2, 0.5, 1.5, 0.0)
    module, x = MultiscaleFeatures(config), create_series(row_count, 2, 60)
    module.channel_index = torch.tensor([1, 0])
    module.filter_weight = 3 * create_series(2, 6, 16)
    centers = create_series(2, 5, 16)
    module.patch_weight[:, :5], module.patch_weight[:, 7] = -2 * centers, 1
    module.patch_bias = centers.square().sum(1, keepdim=True)

    actual = module(x)[-1].view(4, 2, 16)

    for group, dilation in enumerate(dilations):
        patches = extract_reference_patches(x[-1, 1 - group].numpy(), dilation, stride)
        weight = module.filter_weight[group].numpy()
        powers = np.sqrt(np.maximum(patches @ weight[:5] + weight[5], 1))
        cosine = np.cos(np.pi * (np.arange(len(powers)) + 0.5) / len(powers))
        shapes = patches - patches.mean(1, keepdims=True)
        shapes /= np.sqrt(patches.var(1, keepdims=True) + 1)
        distances = ((shapes[:, :, None] - centers[group].numpy()) ** 2).sum(1)
        expected = [
            powers.mean(0),
            cosine @ powers / len(powers),
            np.minimum(powers, 1.5).mean(0),
            np.log(distances.min(0) + 0.05),
        ]
        np.testing.assert_allclose(actual[:, group], expected, atol=1e-4)


def test_power_spectrum_matches_welch():
    x, window = create_series(2, 3, 96), signal.get_window("hann", 32)
    actual = PowerSpectrum(torch.tensor(window).float(), 5, 15)(x)
    _, density = signal.welch(x.numpy(), window=window)
    expected = density[..., 1:16] / 2 * (window**2).mean()
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_power_spectrum_repeats_short_series():
    x = create_series(1, 1, 8)
    spectrum = PowerSpectrum(torch.ones(32), 3, 16)
    expected = np.abs(np.fft.rfft(np.tile(x.numpy(), 4))[..., 1:]) ** 2 / 32
    np.testing.assert_allclose(spectrum(x), expected, atol=1e-4)


def test_quantiles_match_numpy():
    x = create_series(3, 1, 17)
    features = QuantileFeatures(QuantileConfig(17, (5, 1)), 1)(x)
    values = x[:, 0].numpy()
    expected = np.quantile(values, [0, 0.25, 0.5, 0.75, 1], axis=1).T
    expected[:, 1::2] -= values.mean(1, keepdims=True)
    np.testing.assert_allclose(features[:, :5], expected, atol=1e-6)
    medians = [np.sort(values[:, start : start + 8])[:, 4] for start in (0, 4, 9)]
    np.testing.assert_allclose(features[:, 20:23], np.transpose(medians), atol=1e-6)


@pytest.mark.parametrize(("carrier", "amplitude"), [(0.12, 1.0), (0.37, 30.0)])
def test_envelope_spectrum_peaks_at_modulation_frequency(carrier, amplitude):
    task = ClassificationTask(ClassificationConfig((2,), "cross_entropy", 0.0))
    spec = InputSpec(layout=Layout.SERIES, shape=(1, 1024), dtype="float32")
    config = plan_ensemble(spec, 1024, 10, task, False).spectral
    phase = 2 * torch.pi * torch.arange(1024)
    x = amplitude * (1 + 0.5 * (phase * 13 / 1024).cos()) * (phase * carrier).cos()
    x = x + 0.02 * amplitude * create_series(1024)
    features = SpectralFeatures(config, 1)(x[None, None])[0]
    assert features[-config.envelope_bin_count :].argmax() + 1 == 13
