"""One optimization step, run directly or replayed from a CUDA graph."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from sknl._models.batch import Batch
from sknl._models.network import Network

# cuDNN and the optimizer allocate in their first calls, which cannot be captured.
_WARM_UP_STEP_COUNT = 2
# torch allows one capture at a time in a process.
_CAPTURE_LOCK = threading.Lock()


class StepResult(NamedTuple):
    """The loss and the scores of a batch, from before the update."""

    loss: Tensor
    scores: Tensor


#: Updates a network from a batch.
Step = Callable[[Batch], StepResult]


def run_gradient_step(
    batch: Batch,
    network: Network,
    optimizer: torch.optim.Optimizer,
    generator: Generator | None,
    on_gradients: Callable[[Batch], None] | None = None,
) -> StepResult:
    """Apply one AdamW update and the soft threshold of the L1 penalty."""
    optimizer.zero_grad()
    output = network(batch, generator)
    loss = network.compute_loss(output, batch)
    loss.backward()
    if on_gradients is not None:
        on_gradients(batch)
    optimizer.step()
    with torch.no_grad():
        for group in optimizer.param_groups:
            if group["l1_penalty"]:
                threshold = group["l1_penalty"] * group["lr"]
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        parameter -= parameter.clamp(-threshold, threshold)
    return StepResult(loss.detach(), output.scores.detach())


class CudaGraphStep:
    """Captures `step`, which maps row positions to a loss, once per batch size.

    The learning rates of `optimizer` become tensors, which must be updated in place.
    """

    def __init__(
        self,
        step: Callable[[Tensor], Tensor],
        optimizer: torch.optim.Optimizer,
        generators: Sequence[Generator],
        device: str,
    ) -> None:
        self.step, self.generators, self.device = step, generators, device
        self.stream = torch.cuda.Stream(device)
        self.call_counts: dict[int, int] = {}
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        for group in optimizer.param_groups:
            group["lr"] = torch.tensor(group["lr"], dtype=torch.float32, device=device)
            group["capturable"] = True

    def __call__(self, positions: Tensor) -> Tensor:
        size = len(positions)
        self.call_counts[size] = self.call_counts.get(size, 0) + 1
        with torch.cuda.device(self.device):
            if self.call_counts[size] <= _WARM_UP_STEP_COUNT:
                return self._run_on_side_stream(positions)
            if size not in self.graphs:
                self.graphs[size] = self._capture(positions.clone())
            graph, static_positions, static_loss = self.graphs[size]
            static_positions.copy_(positions)
            graph.replay()
            return static_loss.clone()

    def _run_on_side_stream(self, positions: Tensor) -> Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = self.step(positions)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss

    def _capture(
        self, positions: Tensor
    ) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # Later releases register generators themselves.
            for generator in self.generators:
                graph.register_generator_state(generator)
        # In the global mode, CUDA calls in other threads would abort the capture.
        with (
            _CAPTURE_LOCK,
            torch.cuda.graph(
                graph, stream=self.stream, capture_error_mode="thread_local"
            ),
        ):
            loss = self.step(positions)
        return graph, positions, loss
