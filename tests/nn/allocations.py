"""Measurement of the largest tensor that a computation allocates."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class AllocationTracker(TorchDispatchMode):
    """Record the largest storage that an operator returns, in float32 elements."""

    max_element_count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            element_count = result.untyped_storage().nbytes() // 4
            self.max_element_count = max(self.max_element_count, element_count)
        return result
