import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sknl.nn import HyperBasis
from tests.nn.allocations import AllocationTracker

KERNELS = {
    "gaussian": lambda d2: np.exp(-d2),
    "cauchy": lambda d2: 1 / (1 + d2),
    "epanechnikov": lambda d2: 1 - d2,
}
FIELDS = ["spherical", "diagonal", "low_rank", "full"]
kernels, fields = st.sampled_from(list(KERNELS)), st.sampled_from(FIELDS)
seeds = st.integers(0, 2**31)


def create_random_layer(seed, **options):
    torch.manual_seed(seed)
    layer = HyperBasis(6, 4, rank=2, **options)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return layer


def compute_reference_distances(layer, x):
    offsets = x.double()[:, None] - layer.centres.double()
    return (
        torch.einsum("nli,lij,nlj->nl", offsets, layer.precision, offsets)
        .detach()
        .numpy()
    )


@given(kernels, fields, st.sampled_from([0, 1e2, 1e5]), seeds)
def test_squared_distances_match_quadratic_form(kernel, field, shift, seed):
    layer = create_random_layer(seed, kernel=kernel, field=field)
    layer.centres.data += shift
    x = torch.randn(9, 6) + shift
    expected = compute_reference_distances(layer, x)
    np.testing.assert_allclose(
        layer.squared_distances(x).detach(), expected, rtol=1e-4, atol=1e-5
    )
    np.testing.assert_allclose(
        layer(x).detach(), KERNELS[kernel](expected), rtol=1e-4, atol=1e-5
    )


@given(kernels, fields, seeds)
def test_kernel_decreases_monotonically_from_centre(kernel, field, seed):
    layer = create_random_layer(seed, kernel=kernel, field=field, dtype=torch.float64)
    ray = layer.centres[0] + torch.linspace(0, 1, 8)[:, None] * torch.randn(6)
    values = layer(ray)[:, 0]
    assert values[0].item() == pytest.approx(1)
    assert (values.diff() < 0).all()


@given(kernels, fields, st.floats(0.01, 30), seeds)
def test_precision_is_numerically_positive_definite_after_training(
    kernel, field, learning_rate, seed
):
    layer = create_random_layer(seed, kernel=kernel, field=field)
    optimizer = torch.optim.Adam(layer.parameters(), learning_rate)
    for _ in range(5):
        optimizer.zero_grad()
        (layer(torch.randn(8, 6)) * torch.randn(8, 4)).sum().backward()
        optimizer.step()
        assert torch.linalg.cholesky_ex(layer.precision).info.eq(0).all()


@given(kernels, seeds)
def test_rotation_invariance(kernel, seed):
    layer = create_random_layer(seed, kernel=kernel, field="full", dtype=torch.float64)
    x = torch.randn(9, 6, dtype=torch.float64)
    rotation = torch.linalg.qr(torch.randn(6, 6, dtype=torch.float64)).Q
    expected, rotated = layer(x), rotation @ layer.precision @ rotation.T
    floor = torch.linalg.eigvalsh(rotated)[:, :1] / 2
    with torch.no_grad():
        layer.centres.copy_(layer.centres @ rotation.T)
        layer.log_diagonal.copy_(floor.log())
        layer.factor.copy_(
            torch.linalg.cholesky(rotated - floor.expand(4, 6).diag_embed()).mT
        )
    torch.testing.assert_close(layer(x @ rotation.T), expected)


@pytest.mark.parametrize("field", FIELDS)
def test_gradients(field):
    layer = create_random_layer(0, field=field, dtype=torch.float64)
    names = [name for name, _ in layer.named_parameters()]

    def evaluate(x, *values):
        return torch.func.functional_call(
            layer, dict(zip(names, values, strict=True)), x
        )

    x = torch.randn(3, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(evaluate, (x, *layer.parameters()))


@pytest.mark.parametrize("field", FIELDS[:3])
def test_memory_is_sublinear_in_term_count(field):
    layer = HyperBasis(200, 50, field=field)
    with AllocationTracker() as tracker:
        layer(torch.randn(400, 200, requires_grad=True)).sum().backward()
    assert tracker.max_element_count < 400 * 50 * 200 / 20


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="kernel must be"):
        HyperBasis(2, 2, kernel="box")
    with pytest.raises(ValueError, match="8,589,934,592 parameters"):
        HyperBasis(4096, 512, field="full")
