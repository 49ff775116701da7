"""The first rows of a stream, stored until there are enough for statistics."""

from dataclasses import dataclass, replace

import numpy as np

from sknl._training.dataset import stack_rows
from sknl._training.stages import TrainingRun, update_guard_limits

#: The statistics of a stream are fixed after this many rows.
WARM_UP_ROW_COUNT = 512


@dataclass(frozen=True)
class WarmUp:
    """The unpadded rows and the targets so far.

    `initialized_row_count` is the number of rows at the last initialization.
    """

    rows: tuple[np.ndarray, ...] = ()
    targets: tuple[np.ndarray, ...] = ()
    initialized_row_count: int = 0

    def insert_class(self, index: int) -> "WarmUp":
        """Return the warm-up with the class indices from `index` on raised by 1."""
        return replace(self, targets=tuple(t + (t >= index) for t in self.targets))

    def append_rows(self, run: TrainingRun) -> "WarmUp | None":
        """Add the rows of `run`, and reinitialize its network if they have doubled.

        Returns None once the stream has WARM_UP_ROW_COUNT rows.
        """
        sample = run.dataset.draw_sample(run.rng)
        rows = (*self.rows, *sample.get_unpadded_rows(run.device))
        targets = (*self.targets, *sample.targets)
        is_complete = len(self.rows) + len(run.dataset) >= WARM_UP_ROW_COUNT
        if not is_complete and len(rows) < 2 * self.initialized_row_count:
            return WarmUp(rows, targets, self.initialized_row_count)
        batch = stack_rows(rows, np.stack(targets), run.device)
        if run.network.guard is not None:
            run.network.guard.initialize_from_sample(batch)
            run.network.guard.update_limits(batch)
            if len(sample) < len(run.dataset):
                update_guard_limits(run.network.guard, run.dataset, run.device)
        run.network.initialize_from_sample(batch, run.rng)
        return None if is_complete else WarmUp(rows, targets, len(rows))
