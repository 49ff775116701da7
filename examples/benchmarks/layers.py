"""Time the nonlinear convolutions, forward plus backward, against their baselines.

python examples/benchmarks/layers.py [--device cuda] [--skip-direct] [--skip-matrix]

On a CPU the times are process times, summed over the threads.
"""

import argparse
import statistics
import time

import torch
from torch.nn import functional

from sknl.nn import NLConv1d, NLConv2d

# batch, in, size, out, kernel
SHAPES = [
    (64, 52, (32,), 64, 5),
    (64, 64, (32,), 64, 3),
    (32, 32, (256,), 64, 7),
    (16, 32, (24, 24), 64, 3),
]


def measure_times(x, *functions, seconds=1.5):
    """Return the median time in ms per function, interleaved to equalize noise."""
    get_time = time.perf_counter if x.is_cuda else time.process_time
    times = [[] for _ in functions]
    upstream = [torch.randn_like(function(x)) for function in functions]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < 4 or time.perf_counter() < deadline:
        for function, grad, durations in zip(functions, upstream, times, strict=True):
            start_time = get_time()
            function(x).backward(grad)
            if x.is_cuda:
                torch.cuda.synchronize()
            durations.append(get_time() - start_time)
    return [1e3 * statistics.median(durations[1:]) for durations in times]


def make_layer(shape, device, exponent_range=(0.6, 1.4), **options):
    _, channels, size, filters, kernel = shape
    layer_class = NLConv1d if len(size) == 1 else NLConv2d
    options |= {"padding": kernel // 2, "device": device}
    layer = layer_class(channels, filters, kernel, **options)
    if layer.structure in ("bilinear", "full"):  # Cost is independent of the values.
        return layer
    initial = torch.empty(layer.exponents.shape).uniform_(*exponent_range)
    return layer_class(channels, filters, kernel, exponents=initial, **options)


def make_linear_convolution(layer):
    convolve = torch.conv1d if layer.weight.ndim == 3 else torch.conv2d
    return lambda x: convolve(x, layer.weight, layer.bias, padding=layer.padding)


def make_direct_formula(layer):
    """Return a function that evaluates the formula on unfolded fields."""
    weight = layer.weight
    exponents = layer.exponents.detach().requires_grad_()
    unit_axes = (1,) * (4 - weight.ndim)
    kernel, padding = (
        unit_axes + layer.kernel_size,
        (0,) * len(unit_axes) + layer.padding,
    )

    def evaluate(x):
        image = x[:, :, None] if unit_axes else x
        fields = functional.unfold(image, kernel, padding=padding)[:, None]
        offsets = exponents.expand_as(weight).flatten(1)[..., None] - 1
        powers = fields * torch.exp(offsets * torch.log(fields.abs() + layer.eps))
        return (weight.flatten(1)[..., None] * powers).sum(2)

    return evaluate


def make_matrix_products(layer, x):
    """Return the matrix products of a matrix structure, on precomputed fields."""
    filters, channels = layer.weight.shape[:2]
    taps, columns = layer.weight[0, 0].numel(), x[:, 0].numel()
    logs = x.new_ones(channels * taps, columns).requires_grad_()
    matrix_count = filters if layer.per_filter else 1
    sizes = [channels * taps] if layer.structure == "full" else [channels, taps]
    matrices = [x.new_ones(matrix_count, n, n).requires_grad_() for n in sizes]
    weights = (
        layer.weight.detach()
        .reshape(matrix_count, -1, channels * taps)
        .requires_grad_()
    )

    def evaluate(_):
        if layer.structure == "full":
            mixed = matrices[0].flatten(0, 1) @ logs
        else:
            mixed = matrices[0].flatten(0, 1) @ logs.view(channels, -1)
            mixed = matrices[1][:, None] @ mixed.view(
                matrix_count, channels, taps, columns
            )
        return weights @ mixed.view(matrix_count, -1, columns)

    return evaluate


def format_ratio(name, layer_time, baseline_time, baseline_name):
    ratio = layer_time / baseline_time
    return f"{name}: {layer_time:.1f} ms, {ratio:.2f}x {baseline_name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--skip-direct", action="store_true")
    parser.add_argument("--skip-matrix", action="store_true")
    args = parser.parse_args()
    torch.manual_seed(0)
    for shape in SHAPES:
        x = torch.randn(*shape[:2], *shape[2], device=args.device, requires_grad=True)
        print(f"\n{shape}")
        for per_filter in (True, False):
            for structure in ("channel", "position", "elementwise"):
                options = {"structure": structure, "per_filter": per_filter}
                layer = make_layer(shape, args.device, **options)
                layer_time, linear_time = measure_times(
                    x, layer, make_linear_convolution(layer)
                )
                line = format_ratio(options, layer_time, linear_time, "convolution")
                if per_filter and not args.skip_direct:
                    torch.compiler.reset()
                    direct_time = min(
                        measure_times(
                            x,
                            make_direct_formula(layer),
                            torch.compile(make_direct_formula(layer)),
                        )
                    )
                    line += f", {direct_time / layer_time:.0f}x faster than direct"
                print(line, flush=True)
        for exponent_range in [(0, 2), (-2, 4)]:
            layer = make_layer(
                shape, args.device, exponent_range, structure="elementwise"
            )
            layer_time, linear_time = measure_times(
                x, layer, make_linear_convolution(layer)
            )
            print(format_ratio(exponent_range, layer_time, linear_time, "convolution"))
        for per_filter in () if args.skip_matrix else (False, True):
            for structure in ("bilinear", "full"):
                options = {"structure": structure, "per_filter": per_filter}
                layer = make_layer(shape, args.device, **options)
                layer_time, product_time = measure_times(
                    x, layer, make_matrix_products(layer, x)
                )
                print(format_ratio(options, layer_time, product_time, "its products"))


if __name__ == "__main__":
    main()
