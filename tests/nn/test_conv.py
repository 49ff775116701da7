import copy
import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from sknl.nn import NLConv1d, NLConv2d, _algorithms, convert_convolutions, freeze
from sknl.nn._interpolation import Nodes
from sknl.nn._node_powers import compute_node_powers
from sknl.nn._power import signed_power
from tests.nn.allocations import AllocationTracker
from tests.nn.reference import evaluate_formula, get_full_matrices

DIAGONAL = ["channel", "position", "elementwise"]
STRUCTURES = [*DIAGONAL, "bilinear", "full"]
CONSTRAINTS = ["clip", "gradient", "sigmoid", "reflect"]
seeds = st.integers(0, 2**31)


@st.composite
def draw_geometry(draw):
    rank, groups = draw(st.sampled_from([1, 2])), draw(st.integers(1, 2))

    def draw_per_axis(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(rank))

    return {
        "in_channels": groups * draw(st.integers(1, 3)),
        "out_channels": groups * draw(st.integers(1, 3)),
        "kernel_size": draw_per_axis(1, 3),
        "stride": draw_per_axis(1, 2),
        "padding": draw_per_axis(0, 2),
        "dilation": draw_per_axis(1, 2),
        "groups": groups,
        "bias": draw(st.booleans()),
        "padding_mode": draw(
            st.sampled_from(["zeros", "reflect", "replicate", "circular"])
        ),
    }


def create_layer_and_input(geometry, **options):
    rank = len(geometry["kernel_size"])
    layer = (NLConv1d if rank == 1 else NLConv2d)(**geometry, **options)
    return layer, torch.randn(3, geometry["in_channels"], *(7, 6)[:rank])


def randomize_exponents(layer, low, high):
    """Sample the exponents uniformly from [low, high]."""
    with torch.no_grad():
        for module in layer.offsets:
            module.raw.uniform_(low - 1, high - 1)
            if module.is_matrix:
                module.raw.mul_(0.1 + 0.9 * torch.eye(module.raw.shape[-1]))
    return layer


def assert_matches_formula(layer, x):
    x = x.clone().requires_grad_()
    inputs = [x, *layer.parameters()]
    actual, expected = layer(x), evaluate_formula(layer, x)
    upstream = torch.randn_like(actual)
    actual_grads = torch.autograd.grad(actual, inputs, upstream)
    expected_grads = torch.autograd.grad(expected, inputs, upstream.double())
    pairs = [(actual.transpose(0, 1), expected.transpose(0, 1))]
    for tensor, actual_values, expected_values in zip(
        inputs, actual_grads, expected_grads, strict=True
    ):
        is_per_filter = tensor is not x and tensor is not layer.bias
        pairs.append(
            (actual_values, expected_values)
            if is_per_filter
            else (actual_values[None], expected_values[None])
        )
    for actual_values, expected_values in pairs:
        error = (actual_values - expected_values).flatten(1).abs().amax(1)
        assert (error <= 1e-4 * expected_values.flatten(1).abs().amax(1)).all()


@given(
    draw_geometry(),
    st.sampled_from(STRUCTURES),
    st.booleans(),
    st.sampled_from(CONSTRAINTS),
    seeds,
)
def test_initial_layer_equals_linear_convolution(
    geometry, structure, per_filter, constraint, seed
):
    torch.manual_seed(seed)
    layer, x = create_layer_and_input(
        geometry,
        structure=structure,
        per_filter=per_filter,
        constraint=constraint,
        bounds=(0.3, 2.9),
    )
    linear_layer = (torch.nn.Conv1d if x.ndim == 3 else torch.nn.Conv2d)(**geometry)
    linear_layer.load_state_dict(layer.state_dict(), strict=False)
    torch.testing.assert_close(layer(x), linear_layer(x))
    matrices = get_full_matrices(layer)
    assert (matrices == torch.eye(matrices.shape[-1])).all()


@pytest.mark.parametrize("per_filter", [True, False])
@pytest.mark.parametrize("structure", STRUCTURES)
@settings(max_examples=15)
@given(geometry=draw_geometry(), seed=seeds)
def test_geometry_matches_formula(structure, per_filter, geometry, seed):
    torch.manual_seed(seed)
    layer, x = create_layer_and_input(
        geometry, structure=structure, per_filter=per_filter
    )
    assert_matches_formula(randomize_exponents(layer, 0.2, 1.9).double(), x.double())


@given(
    st.sampled_from(DIAGONAL),
    st.sampled_from([(1, 1), (0.99, 1), (0.6, 1.4), (0, 2), (2.5, 3), (-2, 4)]),
    st.sampled_from(["normal", "zeros", "tiny", "outliers", "large"]),
    st.sampled_from([0.1, 1e-3]),
    st.sampled_from([1, 2]),
    seeds,
)
def test_float32_accuracy_on_extreme_inputs(
    structure, exponent_range, distribution, eps, groups, seed
):
    torch.manual_seed(seed)
    layer = NLConv1d(
        16, 12, 5, padding=2, groups=groups, bias=False, structure=structure, eps=eps
    )
    x = torch.randn(8, 16, 24)
    uniform = torch.rand_like(x)
    x = {
        "normal": x,
        "zeros": x.relu(),
        "tiny": x * 1e-6,
        "outliers": torch.where(uniform < 0.002, 1e4 * x.sign(), x),
        "large": x * 30,
    }[distribution]
    assert_matches_formula(randomize_exponents(layer, *exponent_range), x)


@pytest.mark.parametrize("exponent_range", [(0.6, 1.4), (-2, 4)])
@pytest.mark.parametrize("structure", DIAGONAL)
def test_interpolated_2d_matches_formula(structure, exponent_range, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.delattr(_algorithms, "convolve_direct")
    layer = NLConv2d(8, 8, 3, stride=2, padding=1, groups=2, structure=structure)
    assert_matches_formula(
        randomize_exponents(layer, *exponent_range), torch.randn(8, 8, 12, 11)
    )


@pytest.mark.parametrize("structure", ["elementwise", "bilinear", "full"])
def test_tiling_matches_formula(structure, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(_algorithms, "TILE_SIZE", 400)
    layer = randomize_exponents(
        NLConv1d(4, 10, 3, groups=2, structure=structure), 0.5, 1.5
    )
    assert_matches_formula(layer, torch.randn(2, 4, 9))


@given(draw_geometry(), st.sampled_from(STRUCTURES[:-1]), seeds)
def test_structure_equals_equivalent_full_matrix(geometry, structure, seed):
    torch.manual_seed(seed)
    layer, x = create_layer_and_input(geometry, structure=structure)
    matrices = get_full_matrices(randomize_exponents(layer, 0.5, 1.5))
    full, _ = create_layer_and_input(geometry, structure="full", exponents=matrices)
    full.weight, full.bias = layer.weight, layer.bias
    torch.testing.assert_close(layer(x), full(x), atol=1e-5, rtol=1e-4)


def test_known_output():
    layer = NLConv1d(
        1, 1, 2, bias=False, structure="position", exponents=[2, 0.5], eps=1e-9
    )
    torch.nn.init.ones_(layer.weight)
    y = layer(torch.tensor([[[-3.0, 4.0, 0.0]]]))
    assert y.flatten().tolist() == pytest.approx([-9 + 2, 16 + 0])


@given(
    st.lists(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1),
    st.floats(-2, 4),
)
def test_signed_power_preserves_signs_and_zeros(values, exponent):
    x = torch.tensor(values, dtype=torch.float64)
    powered = signed_power(x, torch.tensor(exponent - 1), 0.1)
    assert powered.float().isfinite().all()
    assert (powered.sign() == x.sign()).all()
    assert (signed_power(x.float(), torch.tensor(0.0), 0.1) == x).all()


def test_signed_power_first_and_second_derivatives():
    torch.manual_seed(0)
    x = torch.randn(2, 3, 1, 4, dtype=torch.float64, requires_grad=True)
    offsets = torch.randn(3, 2, 1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(signed_power, (x, offsets, 0.1))
    assert torch.autograd.gradgradcheck(signed_power, (x, offsets, 0.1))


def test_node_powers_match_signed_power_and_have_second_derivatives():
    torch.manual_seed(0)
    x = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    nodes = Nodes(first=-1.0, spacing=0.75, count=4)
    offsets = torch.tensor([-1, -0.25, 0.5, 1.25]).view(4, 1, 1)
    expected = signed_power(x.view(2, 2, 1, 2, 3), offsets, 0.1).flatten(1, 3)
    torch.testing.assert_close(compute_node_powers(x, nodes, 2, 0.1), expected)
    function = partial(compute_node_powers, nodes=nodes, groups=2, eps=0.1)
    assert torch.autograd.gradcheck(function, x)
    assert torch.autograd.gradgradcheck(function, x)


def test_shared_taps_support_second_derivatives_and_vmap():
    torch.manual_seed(0)
    layer = NLConv2d(
        4,
        2,
        2,
        (1, 2),
        1,
        groups=2,
        structure="elementwise",
        per_filter=False,
        constraint="reflect",
    )
    layer = randomize_exponents(layer, 0.5, 1.5).double()
    names, values = zip(*layer.named_parameters(), strict=True)
    x = torch.randn(2, 4, 2, 3, dtype=torch.float64, requires_grad=True)

    def call_layer(x, *values):
        return torch.func.functional_call(
            layer, dict(zip(names, values, strict=True)), x
        )

    assert torch.autograd.gradgradcheck(call_layer, (x, *values))
    row_grads = torch.func.vmap(torch.func.grad(lambda row: layer(row).square().sum()))(
        x
    )
    torch.testing.assert_close(
        row_grads, *torch.autograd.grad(layer(x).square().sum(), x)
    )


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@settings(max_examples=15)
@given(
    structure=st.sampled_from(STRUCTURES),
    bounds=st.sampled_from([(-2, 4), (0.6, 1.4), (0.9, 3)]),
    learning_rate=st.floats(0.01, 100),
    seed=seeds,
)
def test_bounds_hold_after_optimizer_steps(
    constraint, structure, bounds, learning_rate, seed
):
    torch.manual_seed(seed)
    layer = NLConv1d(2, 3, 3, structure=structure, constraint=constraint, bounds=bounds)
    optimizer = torch.optim.Adam(layer.offsets.parameters(), learning_rate)
    for _ in range(4):
        optimizer.zero_grad()
        y = layer(torch.randn(2, 2, 6) * 5)
        assert y.isfinite().all()
        (y.asinh() * torch.randn_like(y)).sum().backward()
        optimizer.step()
        matrices = get_full_matrices(layer)
        diagonal = matrices.diagonal(dim1=1, dim2=2)
        assert bounds[0] - 1e-6 <= diagonal.min() <= diagonal.max() <= bounds[1] + 1e-6
        if structure == "full":
            assert (matrices - diagonal.diag_embed()).abs().max() <= 1


@pytest.mark.parametrize("constraint", ["clip", "gradient", "reflect"])
def test_exponent_converges_after_saturating_bound(constraint):
    layer = NLConv1d(1, 1, 1, constraint=constraint, bounds=(0.5, 2))
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for target in (10.0, 1.5):
        for _ in range(30):
            optimizer.zero_grad()
            (layer.exponents - target).square().sum().backward()
            optimizer.step()
    assert layer.exponents.item() == pytest.approx(1.5, abs=0.02)


@pytest.mark.parametrize("constraint", ["clip", "gradient", "reflect"])
def test_exponent_on_bound_has_inward_gradient(constraint):
    layer = NLConv1d(1, 1, 1, constraint=constraint, bounds=(1, 2))
    (-layer.exponents).sum().backward()
    assert layer.offsets[0].raw.grad.item() == -1


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_reset_parameters_restores_initial_exponents(constraint):
    initial = torch.tensor([0.5, 1.0, 2.5])
    layer = NLConv1d(
        2, 4, 3, structure="position", exponents=initial, constraint=constraint
    )
    torch.testing.assert_close(layer.exponents, initial.expand(4, 1, 3))
    randomize_exponents(layer, 0, 2).reset_parameters()
    torch.testing.assert_close(layer.exponents, initial.expand(4, 1, 3))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fixed_scalar_exponent_is_scaled_identity(structure):
    layer = NLConv1d(2, 3, 3, structure=structure, exponents=5, learn_exponents=False)
    assert len(list(layer.parameters())) == 2
    torch.testing.assert_close(
        get_full_matrices(layer).float(), 5 * torch.eye(6).expand(3, 6, 6)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "diagonal"}, "structure must be one of"),
        ({"constraint": "tanh"}, "constraint must be one of"),
        ({"bounds": (1.5, 3)}, "must include 1"),
        ({"bounds": (2, 0)}, "low < high"),
        ({"bounds": (1, 2), "constraint": "sigmoid"}, "excludes its bounds"),
        ({"exponents": 5}, "initialized within"),
        ({"exponents": [1, 2]}, r"broadcast to \(4, 2, 1\)"),
        ({"exponents": np.nan}, "finite"),
        ({"exponents": np.eye(3), "structure": "bilinear"}, "pair of matrices"),
        ({"eps": 0}, "eps must be"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        NLConv1d(2, 4, 3, **options)


def test_exponent_count_limit_raises():
    with pytest.raises(ValueError, match="10,871,635,968 .* per_filter=False"):
        NLConv2d(512, 512, 3, structure="full")


@pytest.mark.parametrize("per_filter", [True, False])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_torch_module_conventions(structure, per_filter):
    torch.manual_seed(0)
    options = {"structure": structure, "per_filter": per_filter}
    layer = NLConv1d(8, 16, 4, padding="same", **options)
    x = torch.randn(8, 8, 40)
    padded = torch.nn.functional.pad(x, (1, 2))
    expected = torch.conv1d(padded, layer.weight, layer.bias)
    torch.testing.assert_close(layer(x), expected, atol=2e-5, rtol=0)
    expected = randomize_exponents(layer, 0.8, 1.2)(x)
    torch.testing.assert_close(layer(x[0]), expected[0], atol=1e-4, rtol=0)
    assert layer(x[:0]).shape == (0, 16, 40)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(x), expected.bfloat16())
    half = copy.deepcopy(layer).half()(x.half())
    torch.testing.assert_close(half, expected.half(), atol=0.02, rtol=0.01)
    meta = NLConv1d(8, 16, 3, device="meta", **options)
    assert meta(x.to("meta")).shape == (8, 16, 38)
    with pytest.raises(RuntimeError, match="8 channels"):
        layer(x.mT)


def test_nan_does_not_propagate_across_rows():
    torch.manual_seed(0)
    layer = randomize_exponents(NLConv1d(8, 16, 3), 0.8, 1.2)
    x = torch.randn(16, 8, 40)
    x[0, 0, 0] = torch.nan
    assert layer(x)[0].isnan().any()
    torch.testing.assert_close(layer(x)[1:], layer(x[1:]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("exponent_range", [(0.6, 1.4), (-2, 4)])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_memory_is_sublinear_in_term_count(structure, exponent_range):
    layer = randomize_exponents(
        NLConv1d(16, 64, 5, padding=2, structure=structure), *exponent_range
    )
    x = torch.randn(32, 16, 64, requires_grad=True)
    saved = {}

    def record_tensor(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.numel()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(
        record_tensor, lambda tensor: tensor
    )
    with AllocationTracker() as tracker, hooks:
        layer(x).sum().backward()
    term_count = 32 * 64 * 80 * 64
    assert tracker.max_element_count < term_count / 10
    assert sum(saved.values()) < term_count / 5


@pytest.mark.parametrize("exponent_range", [(0.6, 1.4), (-2, 4)])
def test_frozen_and_exported_layers_match_formula(exponent_range):
    torch.manual_seed(0)
    layer = randomize_exponents(
        NLConv1d(8, 16, 3, structure="elementwise"), *exponent_range
    )
    x = torch.randn(64, 8, 20).clamp(-2, 2)
    exported = torch.export.export(layer, (x,)).module()
    expected = evaluate_formula(layer, 10 * x)
    for module in (freeze(layer, max_input=20), exported):
        assert (module(10 * x) - expected).abs().max() < 1e-4 * expected.abs().max()


def test_convert_convolutions_preserves_outputs():
    class Doubled(torch.nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    torch.manual_seed(0)
    tied_layer = torch.nn.Conv2d(8, 8, 3, padding=1, groups=2, padding_mode="reflect")
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, stride=2), tied_layer, tied_layer, Doubled(8, 4, 1)
    )
    state = torch.get_rng_state()
    converted = convert_convolutions(model, structure="elementwise")
    assert torch.equal(state, torch.get_rng_state())
    assert [type(module) for module in converted] == [NLConv2d] * 3 + [Doubled]
    assert type(model[0]) is torch.nn.Conv2d
    assert converted[1] is converted[2]
    x = torch.randn(4, 3, 20, 20)
    torch.testing.assert_close(converted(x), model(x))
    converted(x).sum().backward()
    assert converted[1].offsets[0].raw.grad.abs().min() > 0
    randomize_exponents(converted[1], 0.5, 1.5)
    buffer = io.BytesIO()
    torch.save(converted.state_dict(), buffer)
    buffer.seek(0)
    restored = convert_convolutions(model, structure="elementwise")
    assert not torch.allclose(restored(x), converted(x))
    restored.load_state_dict(torch.load(buffer))
    assert torch.equal(restored(x), converted(x))


def test_state_dict_keys():
    layer = NLConv1d(2, 3, 3, structure="bilinear")
    assert list(layer.state_dict()) == [
        "weight",
        "bias",
        "offsets.0.raw",
        "offsets.1.raw",
    ]


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("structure", DIAGONAL)
def test_shared_exponents_do_not_synchronize(structure, constraint):
    # Fake tensors have no data, so any read on the host raises.
    layer = NLConv1d(
        8, 16, 3, structure=structure, per_filter=False, constraint=constraint
    )
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(64, 8, 40, requires_grad=True)
        (grad,) = torch.autograd.grad(layer(x).sum(), x)
    assert grad.shape == x.shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("per_filter", [True, False])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_cuda_matches_cpu(structure, per_filter):
    torch.manual_seed(0)
    layer = NLConv1d(32, 32, 5, structure=structure, per_filter=per_filter)
    randomize_exponents(layer, 0.9, 1.1)
    x = torch.randn(16, 32, 64)
    results = []
    for device in ("cpu", "cuda"):
        device_layer, data = (
            copy.deepcopy(layer).to(device),
            x.to(device).requires_grad_(),
        )
        y = device_layer(data)
        grads = torch.autograd.grad(y.sin().sum(), [data, *device_layer.parameters()])
        results.append([tensor.detach().cpu() for tensor in (y, *grads)])
    for cpu, cuda in zip(*results, strict=True):
        assert (cpu - cuda).abs().max() <= 1e-4 * cpu.abs().max()
