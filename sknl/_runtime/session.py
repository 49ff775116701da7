"""Loading and running an exported graph in onnxruntime."""

import io
import os
import zipfile
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime

from sknl._core.parameters import COUNT, require_option, validate_parameter
from sknl._runtime.metadata import decode_metadata, read_format_version
from sknl._runtime.trailer import (
    CHECKSUM_KEY,
    declare_optional_outputs,
    has_valid_checksum,
)

Device = Literal["cpu", "cuda"]
#: Arrays with one row per window, by output name.
Outputs = dict[str, np.ndarray]

#: A graph with the output "failed_sensors" reads magnitudes from 1e30 as missing. The
#: exporter rounds that limit up to float32, so 1e30 itself is too small in float64.
MISSING_READING = 1e31
_CUDA_PROVIDER = "CUDAExecutionProvider"


class GraphLoadError(ValueError):
    """onnxruntime refused a serialized model."""


class ExportedGraph:
    """The bytes of an exported file, their metadata, and a session with all outputs.

    `name` identifies the file in error messages.
    """

    def __init__(
        self, content: bytes, device: Device, n_threads: int | None, name: str
    ) -> None:
        self.content, self.name = content, name
        self.device, self.n_threads = device, n_threads
        is_checksum_valid = has_valid_checksum(content)
        extended = declare_optional_outputs(content) if is_checksum_valid else content
        try:
            self._session = open_session(extended, device, n_threads, name)
        except GraphLoadError as error:
            if is_checksum_valid:
                raise
            raise ValueError(
                f"{error} The file has no valid checksum: it is damaged, or is not an "
                "export of sknl."
            ) from error
        entries = self._session.get_modelmeta().custom_metadata_map
        version = read_format_version(entries, name)
        if not is_checksum_valid and (version > 1 or CHECKSUM_KEY in entries):
            raise ValueError(
                f"{name} is damaged or was modified: its checksum does not match."
            )
        self.metadata = decode_metadata(entries, version)
        # Labels are looked up from the class indices, which keeps the classes' dtype.
        self._output_names = [
            output.name
            for output in self._session.get_outputs()
            if output.name not in ("label", "unknown")
        ]
        self.detects_failures = "failed_sensors" in self._output_names
        self._is_format_1 = version == 1

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.content, self.device, self.n_threads, self.name)

    def run_batch(self, batch: np.ndarray) -> Outputs:
        """Return the numeric outputs for `batch`, which has the graph's input dtype."""
        values = self._session.run(self._output_names, {"X": batch})
        outputs = dict(zip(self._output_names, values, strict=True))
        if self._is_format_1:
            class_count = outputs["probabilities"].shape[1]
            indices = outputs["probabilities"].argmax(1)
            indices[~outputs["valid"]] = class_count
            outputs["class_indices"] = indices[:, None]
        return outputs


def load_graph(
    path: str | os.PathLike[str], device: Device, n_threads: int | None
) -> ExportedGraph:
    """Read the file that to_onnx wrote to `path`, and open its session."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"Expected the path of an ONNX file; got {type(path).__name__}. Export a "
            "fitted model with to_onnx(model, 'model.onnx'), and pass that path."
        )
    content = Path(path).read_bytes()
    if _is_saved_estimator(content):
        raise ValueError(
            f"{path} was written by sknl.save and is not an ONNX file. Export it with "
            f"sknl.to_onnx(sknl.load({str(path)!r}), 'model.onnx')."
        )
    return ExportedGraph(content, device, n_threads, str(path))


def _is_saved_estimator(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return "model.json" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def cast_input(batch: np.ndarray, dtype: str) -> np.ndarray:
    """Return `batch` as `dtype`, or raise if a cast to uint8 would change pixels."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = batch.astype(dtype, copy=False)
    if dtype == "uint8" and cast is not batch and (cast != batch).any():
        raise ValueError(
            "This file takes uint8 pixels, but X holds fractions or values outside 0 "
            "to 255. Export with a float example X to accept those."
        )
    return cast


def open_session(
    content: bytes,
    device: Device = "cpu",
    n_threads: int | None = None,
    name: str = "the graph",
) -> onnxruntime.InferenceSession:
    """Load the serialized model `content` on `device`, with no fallback to another."""
    validate_parameter("device", device, require_option("cpu", "cuda"))
    validate_parameter("n_threads", n_threads or None, COUNT | require_option(None))
    providers: list[object] = ["CPUExecutionProvider"]
    if device == "cuda":
        if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise RuntimeError(
                "device='cuda' needs onnxruntime's CUDA provider. Run: "
                "pip install --force-reinstall 'onnxruntime-gpu[cuda,cudnn]'"
            )
        onnxruntime.preload_dlls()
        # TF32 has a relative error of about 1e-3.
        providers.insert(0, (_CUDA_PROVIDER, {"use_tf32": 0}))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised as exceptions, so log none.
    options.intra_op_num_threads = n_threads or 0
    try:
        session = onnxruntime.InferenceSession(content, options, providers)
    except Exception as error:  # onnxruntime's exceptions have no narrower base class.
        raise GraphLoadError(f"onnxruntime cannot load {name}: {error}") from error
    session.disable_fallback()
    if device == "cuda" and _CUDA_PROVIDER not in session.get_providers():
        raise RuntimeError(
            "onnxruntime's CUDA provider did not start. Check the GPU driver, and "
            "that the CUDA and cuDNN libraries match onnxruntime-gpu."
        )
    return session
