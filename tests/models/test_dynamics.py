import numpy as np
import pytest
import torch

from sknl._core.input_spec import InputSpec, Layout
from sknl._estimators.defaults import plan_layers
from sknl._models.dynamics import Dynamics, DynamicsConfig
from sknl._models.regularization import SensorErrorConfig, add_sensor_errors, warp_time
from sknl._models.scaling import Scaler, compute_asinh
from sknl._models.two_branch_head import compute_within_class_correlation


def fit_dynamics(z):
    dynamics = Dynamics(z.shape[1], DynamicsConfig(True, 2, 1e-3))
    dynamics.initialize_from_sample(z, None)
    return dynamics


def test_innovation_of_an_autoregression_is_its_noise():
    noise = np.random.default_rng(0).normal(size=(400, 2, 60))
    z = noise.copy()
    for t in range(1, 60):
        z[:, :, t] += 0.8 * z[:, :, t - 1]
    z = torch.tensor(z)
    innovation = fit_dynamics(z)(z, None)[0][:, 4:, 2:]
    assert np.corrcoef(innovation.flatten(), noise[..., 2:].flatten())[0, 1] > 0.98


def test_padding_does_not_change_the_summary():
    z = torch.tensor(np.random.default_rng(0).normal(size=(50, 3, 20)))
    dynamics, mask = fit_dynamics(z), (torch.arange(20) < 12).float().expand(50, 1, 20)
    torch.testing.assert_close(
        dynamics(z * mask, mask)[1], dynamics(z[..., :12], None)[1], atol=1e-4, rtol=0
    )


def test_compute_asinh_matches_torch():
    x = torch.tensor([-1e12, -3.0, -1e-3, 0.0, 0.5, 1e6])
    torch.testing.assert_close(compute_asinh(x), x.asinh(), atol=2e-7, rtol=1e-6)


def test_float32_scaling_resolves_a_small_signal_on_a_large_offset():
    x = torch.tensor(1e6 + 0.01 + np.random.default_rng(0).normal(size=(101, 1)))
    scaler = Scaler(Layout.VECTOR, 1)
    scaler.initialize_from_sample(x)
    torch.testing.assert_close(scaler(x.float()), scaler(x.float().double()).float())


def test_time_warp_shifts_half_of_the_rows_by_the_deviation():
    ramp = torch.arange(101.0).expand(4000, 1, 101)
    shift = (warp_time(ramp, None, 0.02, torch.Generator().manual_seed(0)) - ramp)[
        :, 0, 33
    ]
    assert (shift != 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert shift[shift != 0].std() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("error_index", range(3))
def test_sensor_errors_have_the_configured_magnitude(error_index):
    config = SensorErrorConfig(4, *np.eye(3)[error_index].tolist())
    center, deviation = torch.full((4, 1), 7.0), torch.full((4, 1), 2.0)
    z = torch.full((20_000, 4, 5), 9.0)
    add_sensor_errors(z, center, deviation, config, torch.Generator().manual_seed(0))
    assert torch.equal((z != 9).any(2).any(1), torch.arange(20_000) % 4 == 3)
    # A level is 1 with probability 1/3, and otherwise uniform: its mean square is 5/9.
    assert (z[3::4] - 9).std() == pytest.approx(2 * (5 / 9) ** 0.5, rel=0.03)


def test_within_class_correlation_separates_aligned_from_unaligned_series():
    noise = torch.randn(400, 2, 30, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(400) % 2
    assert compute_within_class_correlation(noise, labels) < 0.01
    assert compute_within_class_correlation(noise[labels], labels) == pytest.approx(1)


@pytest.mark.parametrize("extent", [1, 2, 32, 129, 513, 10_000])
def test_first_layer_covers_every_sample_and_bounds_the_positions(extent):
    spec = InputSpec(Layout.SERIES, (3, extent), "float64")
    kernel_size, stride, _ = plan_layers(spec, extent, None, None)[0]
    assert kernel_size >= 2 * stride - 1
    assert kernel_size % 2 == 1
    assert extent / stride <= 512
