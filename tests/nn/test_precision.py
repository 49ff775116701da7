import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from sknl.nn._precision import ConvolutionArguments, IEEEConvolution, disable_tf32

# Assigning an operator's flag is irreversible, so this runs in a separate process.
FLAG_SCRIPT = """
import torch
from sknl.nn._precision import disable_tf32

torch.cuda.is_initialized = lambda: True
backends = torch.backends
conv, matmul = backends.cudnn.conv, backends.cuda.matmul

def get_flags():
    return [flags.fp32_precision for flags in (backends, backends.cudnn, conv, matmul)]

def check_override():
    expected = get_flags()
    with disable_tf32():
        assert conv.fp32_precision == matmul.fp32_precision == "ieee"
    assert get_flags() == expected

backends.fp32_precision = "ieee"
expected_ieee_flags = get_flags()
for precision in ("none", "tf32", "ieee"):
    backends.fp32_precision = precision
    check_override()
    backends.fp32_precision = "ieee"
    assert get_flags() == expected_ieee_flags
conv.fp32_precision = matmul.fp32_precision = "tf32"
check_override()
print("passed")
"""


def test_disable_tf32_restores_flags_and_inheritance():
    result = subprocess.run(
        [sys.executable, "-c", FLAG_SCRIPT], capture_output=True, text=True
    )
    assert result.stdout.strip() == "passed", result.stderr


def test_disable_tf32_is_reentrant_across_threads(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    flags = torch.backends.cudnn.conv
    expected = flags.fp32_precision

    def get_precision():
        with disable_tf32():
            return flags.fp32_precision

    with disable_tf32(), ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_precision).result(timeout=30) == "ieee"
        assert flags.fp32_precision == "ieee"
    with pytest.raises(KeyError), disable_tf32():
        raise KeyError
    assert flags.fp32_precision == expected


def test_disable_tf32_without_cuda_changes_no_flag(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    expected = torch.backends.cudnn.fp32_precision
    with disable_tf32():
        assert torch.backends.cudnn.fp32_precision == expected


def test_ieee_convolution_gradients():
    torch.manual_seed(0)
    tensors = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(2, 4, 7), (6, 2, 3), (6,)]
    ]
    arguments = ConvolutionArguments((2,), (1,), (1,), 2)
    assert torch.autograd.gradcheck(
        lambda *inputs: IEEEConvolution.apply(*inputs, arguments), tensors
    )
