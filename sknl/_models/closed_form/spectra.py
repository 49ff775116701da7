"""Views of vibration: band energies and envelope spectra."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknl._models.closed_form.multiscale import apply_exponent, compute_differences


@dataclass(frozen=True)
class SpectralConfig:
    """The sizes and constants of :class:`SpectralFeatures`.

    Attributes
    ----------
    frame_length, frame_count : int
        The frames over which the power spectrum is averaged.
    band_counts : tuple of int
        Each entry divides the spectrum into that many bands of equal width.
    envelope_bands : tuple of float
        The center frequencies of the band-pass filters, in cycles per sample.
    envelope_bandwidth : float
        The width of each pass band, in cycles per sample.
    envelope_stride : int
        The decimation of the envelope.
    envelope_frame_length, envelope_frame_count, envelope_bin_count : int
        The frames of the decimated envelope, and the number of frequencies retained.
    envelope_exponents : tuple of float
        Each gives one spectrum of ``(envelope / mean + envelope_offset) ** exponent``.
    envelope_pool_sizes : tuple of int
        For each exponent, the number of adjacent frequencies whose maximum is taken.
    """

    frame_length: int
    frame_count: int
    band_counts: tuple[int, ...]
    energy_exponent: float
    envelope_bands: tuple[float, ...]
    envelope_frame_length: int
    envelope_frame_count: int
    envelope_bin_count: int
    envelope_exponents: tuple[float, ...]
    envelope_pool_sizes: tuple[int, ...]
    envelope_bandwidth: float = 0.125
    envelope_tap_count: int = 33
    envelope_stride: int = 4
    envelope_offset: float = 0.1
    power_floor: float = 1e-6

    def get_level_count(self, channel_count: int) -> int:
        """Return the number of leading features, which depend on the amplitude."""
        return channel_count * (5 + sum(self.band_counts))


def create_hann_window(length: int) -> Tensor:
    """Return a symmetric Hann window without zeros at its ends."""
    return ((torch.arange(length) + 0.5) * (math.pi / length)).sin().square()


class PowerSpectrum(nn.Module):
    """The mean power of evenly spaced frames, at frequencies 1 to `bin_count`.

    It is a matrix product, because few ONNX runtimes have a Fourier transform. A
    series that is shorter than `window` is repeated.
    """

    basis: Tensor

    def __init__(self, window: Tensor, frame_count: int, bin_count: int) -> None:
        super().__init__()
        self.frame_count, length = frame_count, len(window)
        cycles = torch.arange(length)[:, None] * torch.arange(1, bin_count + 1) % length
        phase = cycles * (2 * math.pi / length)
        basis = torch.cat([phase.cos(), phase.sin()], 1) * window[:, None] / length**0.5
        self.register_buffer("basis", basis, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, channels, time) to (rows, channels, bin_count)."""
        length, frame_length = x.shape[2], len(self.basis)
        frames = torch.arange(self.frame_count, device=x.device)[:, None]
        starts = (frames * (length - frame_length)).clamp(min=0)
        starts = starts // max(self.frame_count - 1, 1)
        index = (starts + torch.arange(frame_length, device=x.device)).flatten()
        x = x.index_select(2, index % torch.full_like(index, length))
        x = x.unflatten(2, (self.frame_count, frame_length))
        parts = (x - x.mean(3, keepdim=True)) @ self.basis
        power = (parts * parts).unflatten(3, (2, -1)).sum((2, 3))
        return power / self.frame_count


class SpectralFeatures(nn.Module):
    """Maps scaled series to level statistics, band energies and envelope spectra.

    A localized fault excites resonances at a rate that the geometry determines. The
    envelope spectrum shows that rate, whatever the amplitude and the resonance.
    """

    band_membership: Tensor
    band_filters: Tensor

    def __init__(self, config: SpectralConfig, channel_count: int) -> None:
        super().__init__()
        self.config = config
        bin_count = max(config.frame_length // 2, 1)
        self.spectrum = PowerSpectrum(
            create_hann_window(config.frame_length), config.frame_count, bin_count
        )
        self.envelope_spectrum = PowerSpectrum(
            create_hann_window(config.envelope_frame_length),
            config.envelope_frame_count,
            config.envelope_bin_count,
        )
        membership = [
            functional.one_hot(torch.arange(bin_count) * count // bin_count, count)
            for count in config.band_counts
        ]
        self.register_buffer(
            "band_membership", torch.cat(membership, 1).float(), persistent=False
        )
        self.register_buffer(
            "band_filters", _create_band_filters(config), persistent=False
        )
        self.level_count = config.get_level_count(channel_count)
        self.feature_count = self.level_count + channel_count * (
            len(config.envelope_exponents) * config.envelope_bin_count
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return (rows, feature_count)."""
        config = self.config
        mean = x.mean(2, keepdim=True)
        centered = x - mean
        variations = torch.cat([centered, compute_differences(x)], 1)
        variances = (variations * variations).mean(2) + config.power_floor
        power = self.spectrum(x)
        power = power + config.power_floor * (1 + power.mean(2, keepdim=True))
        energies = apply_exponent(power @ self.band_membership, config.energy_exponent)
        features = [mean, x.amin(2), x.amax(2), variances.sqrt(), energies]
        if config.envelope_exponents:
            features += self._compute_envelope_spectra(centered, variances)
        return torch.cat([values.flatten(1) for values in features], 1)

    def _compute_envelope_spectra(self, x: Tensor, variances: Tensor) -> list[Tensor]:
        config, channel_count = self.config, x.shape[1]
        parts = functional.conv1d(
            x.flatten(0, 1)[:, None],
            self.band_filters,
            stride=config.envelope_stride,
            padding=config.envelope_tap_count // 2,
        )
        # A band without signal gets a constant envelope, not one of rounding errors.
        floor = config.power_floor * (
            1 + variances[:, :channel_count].reshape(-1, 1, 1)
        )
        envelope = ((parts * parts).unflatten(1, (2, -1)).sum(1) + floor).sqrt()
        envelope = envelope / envelope.mean(2, keepdim=True) + config.envelope_offset
        powers = [apply_exponent(envelope, e) for e in config.envelope_exponents]
        power = self.envelope_spectrum(torch.cat(powers, 1)) + config.power_floor
        amplitude = (power / power.sum(2, keepdim=True)).sqrt()
        amplitude = amplitude.unflatten(1, (len(powers), -1)).mean(2).sqrt()
        amplitude = amplitude.unflatten(0, (-1, channel_count))
        return [
            functional.max_pool1d(amplitude[:, :, index], size, 1, size // 2)
            for index, size in enumerate(config.envelope_pool_sizes)
        ]


def _create_band_filters(config: SpectralConfig) -> Tensor:
    """Return the real and then the imaginary parts of analytic band-pass filters."""
    count = config.envelope_tap_count
    time = torch.arange(count) - count // 2
    low_pass = torch.sinc(config.envelope_bandwidth * time) * create_hann_window(count)
    phase = 2 * math.pi * torch.tensor(config.envelope_bands)[:, None] * time
    filters = torch.cat([phase.cos(), phase.sin()]) * low_pass
    return (filters - filters.mean(1, keepdim=True))[:, None]
