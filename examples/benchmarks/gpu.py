"""Fit time, layer speed and export accuracy on a CUDA device. It takes two minutes.

python examples/benchmarks/gpu.py

It needs onnxruntime-gpu. ``pytest -k cuda`` runs the tests that need a GPU.
"""

import pickle
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from common import load_tennessee_eastman

import sknl
from sknl.nn import NLConv1d


def measure_seconds(function, repeat_count):
    """Return the median time of `function` on the device, after one warm-up call."""
    durations = []
    for _ in range(repeat_count + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations[1:])


def report_layer_speed(batch_size, channel_count, length):
    x = torch.randn(batch_size, channel_count, length, device="cuda").requires_grad_()
    exponents = 0.6 + 0.8 * torch.rand(64, channel_count, 1)
    layers = [
        NLConv1d(channel_count, 64, 5, exponents=exponents).cuda(),
        torch.nn.Conv1d(channel_count, 64, 5).cuda(),
    ]
    nonlinear, linear = (
        measure_seconds(lambda layer=layer: layer(x).sum().backward(), 50)
        for layer in layers
    )
    print(f"Per-filter layer on {tuple(x.shape)}: {nonlinear / linear:.1f} x cuDNN")


def count_host_copies(path):
    """Return the number of copy nodes that onnxruntime inserts into the graph."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(
        optimized := path.with_name("optimized.onnx")
    )
    onnxruntime.InferenceSession(path, options, ["CUDAExecutionProvider"])
    nodes = onnx.load(optimized).graph.node
    return sum(node.op_type.startswith("Memcpy") for node in nodes)


def report_estimator(model, X, y, X_test, y_test):
    seconds = measure_seconds(lambda: model.fit(X, y), 1)
    print(f"{model}: fit {seconds:.1f} s, accuracy {model.score(X_test, y_test):.3f}")
    expected = model.predict_proba(X_test)
    with tempfile.TemporaryDirectory() as directory:
        sknl.save(model, saved := Path(directory, "model.sknl"))
        sknl.to_onnx(model, exported := Path(directory, "model.onnx"))
        copies = {"pickle": pickle.loads(pickle.dumps(model)), "CPU": sknl.load(saved)}
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            copies["onnxruntime-gpu"] = sknl.OnnxClassifier(exported, "cuda")
            print(f"  copies to or from the host: {count_host_copies(exported)}")
    for name, copy in copies.items():
        difference = np.abs(copy.predict_proba(X_test) - expected).max()
        print(f"  {name} differs by {difference:.1e}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    report_layer_speed(64, 52, 32)
    report_layer_speed(256, 64, 1024)
    data = load_tennessee_eastman()
    for estimator in (
        sknl.NLCNNClassifier(device="cuda", random_state=0),
        sknl.NLCNNClassifier(solver="closed_form", device="cuda", random_state=0),
        sknl.HBFNClassifier(device="cuda", random_state=0),
    ):
        report_estimator(estimator, *data)
