"""Device selection, and isolation from the global state of torch."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from sknl._core.parameters import Constraint, validate_parameter

DEVICE = Constraint(
    lambda value: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(value))),
    "'cpu', 'cuda', 'cuda:N' or 'auto'",
)
_GLOBAL_RNG_LOCK = threading.RLock()


def is_device_available(device: str) -> bool:
    """Return whether `device`, which is "cpu", "cuda" or "cuda:N", exists."""
    device_type, _, index = device.partition(":")
    return device_type == "cpu" or int(index or 0) < torch.cuda.device_count()


def resolve_device(device: str | torch.device) -> str:
    """Return the name of an available device, or raise ValueError."""
    validate_parameter("device", device, DEVICE)
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not is_device_available(str(device)):
        raise ValueError(
            f"device={str(device)!r} is unavailable: torch finds "
            f"{torch.cuda.device_count()} CUDA device(s). Use device='cpu' or 'auto'."
        )
    return str(device)


def create_generator(rng: np.random.Generator, device: str) -> torch.Generator:
    """Return a torch generator on `device`, seeded from `rng`."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


@contextmanager
def seed_global_rng(seed: int) -> Iterator[None]:
    """Seed torch's global CPU RNG for layer initialization, and restore it on exit."""
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Suspend the caller's autocast and default dtype, and restore them on exit."""
    with ExitStack() as stack:
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(_DEFAULT_DTYPE_OVERRIDE)
        yield


class _DefaultDtypeOverride:
    """Sets the process-wide default dtype to float32 while any thread is inside."""

    def __init__(self) -> None:
        self.lock, self.depth, self.dtype = threading.Lock(), 0, torch.float32

    def __enter__(self) -> None:
        with self.lock:
            if not self.depth:
                self.dtype = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self.depth += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.depth -= 1
            if not self.depth:
                torch.set_default_dtype(self.dtype)


_DEFAULT_DTYPE_OVERRIDE = _DefaultDtypeOverride()
