"""Iteration over rows in bounded memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from sknl._core.containers import Ragged, Rows

#: The default maximum number of elements in one batch.
MAX_CHUNK_ELEMENTS = 2**21


def iterate_row_slices(
    shape: Sequence[int], max_elements: int = MAX_CHUNK_ELEMENTS
) -> Iterator[slice]:
    """Yield slices of at least one row and otherwise at most `max_elements`."""
    size = max(max_elements // max(math.prod(shape[1:]), 1), 1)
    return (slice(first, first + size) for first in range(0, shape[0], size))


def iterate_unpadded_batches(
    rows: Rows, max_elements: int, index: np.ndarray | None = None
) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
    """Yield (positions in `index`, array) pairs, with one series length per array."""
    if not isinstance(rows, Ragged):
        row_count = len(rows if index is None else index)
        for part in iterate_row_slices((row_count, *rows.shape[1:]), max_elements):
            yield part, np.asarray(rows[part if index is None else index[part]])
        return
    rows = rows if index is None else rows[index]
    for length in np.unique(rows.lengths):
        positions = np.flatnonzero(rows.lengths == length)
        shape = (len(positions), rows.shape[1], length)
        for part in iterate_row_slices(shape, max_elements):
            yield positions[part], np.asarray(rows[positions[part]])


def map_batches(
    function: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    rows: Rows,
    max_elements: int,
    index: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Apply `function` to batches of ``rows[index]``; join its outputs in row order."""
    row_count = len(rows if index is None else index)
    results: dict[str, np.ndarray] = {}
    for positions, batch in iterate_unpadded_batches(rows, max_elements, index):
        for name, output in function(batch).items():
            if name not in results:
                results[name] = np.empty((row_count, *output.shape[1:]), output.dtype)
            results[name][positions] = output
    return results
