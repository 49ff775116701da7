"""The layer's formula in float64, one receptive field at a time."""

import itertools

import numpy as np
import torch


def get_full_matrices(layer):
    """Return the n x n exponent matrix of every filter."""
    weight, exponents = layer.weight, layer.exponents
    if layer.structure == "bilinear":
        # weight.flatten(1) runs over channels first, then taps.
        pairs = zip(*exponents, strict=True)
        exponents = torch.stack(
            [torch.kron(c.double().T.contiguous(), t.double()) for t, c in pairs]
        )
    elif layer.structure != "full":
        exponents = torch.diag_embed(exponents.expand_as(weight).flatten(1))
    return exponents.double().expand(len(weight), -1, -1)


def evaluate_formula(layer, x):
    """Evaluate the layer differentiably, for integer padding."""
    x, weight, matrices = x.double(), layer.weight.double(), get_full_matrices(layer)
    pad_widths = [n for n in layer.padding[::-1] for _ in range(2)]
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    logs = torch.nn.functional.pad(torch.log(x.abs() + layer.eps), pad_widths, mode)
    x = torch.nn.functional.pad(x, pad_widths, mode)
    spans = [
        [slice(i, i + d * (k - 1) + 1, d) for i in range(0, n - d * (k - 1), s)]
        for n, k, s, d in zip(
            x.shape[2:], layer.kernel_size, layer.stride, layer.dilation, strict=True
        )
    ]
    group = np.arange(len(weight)) // (len(weight) // layer.groups)
    offsets = matrices - torch.eye(matrices.shape[-1])
    outputs = []
    for span in itertools.product(*spans):
        field, log = (
            tensor[(..., *span)].reshape(len(x), layer.groups, -1)[:, group]
            for tensor in (x, logs)
        )
        gain = torch.einsum("fij,bfj->bfi", offsets, log)
        if layer.structure in ("bilinear", "full"):
            gain = gain.clamp(-30, 30)
        outputs.append((weight.flatten(1) * field * gain.exp()).sum(-1))
    y = torch.stack(outputs, -1)
    if layer.bias is not None:
        y = y + layer.bias.double()[:, None]
    return y.unflatten(-1, [len(axis_spans) for axis_spans in spans])
