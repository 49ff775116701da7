"""Row positions on one time axis, and the fold assignment that all splits share."""

from dataclasses import dataclass

import numpy as np

from sknl._core.windows import Windows


@dataclass(frozen=True)
class Timeline:
    """The run and position of every row.

    Attributes
    ----------
    run : ndarray of int
        The run index of each row.
    position : ndarray of int
        The start of each row on an axis where runs are `min_distance` apart or more.
    min_distance : int
        The minimum distance between a training row and a held-out row.
    """

    run: np.ndarray
    position: np.ndarray
    min_distance: int

    @classmethod
    def from_starts(
        cls, run: np.ndarray, start: np.ndarray, min_distance: int
    ) -> "Timeline":
        """Concatenate the runs, given the `start` of each row in its run."""
        run_stride = int(start.max(initial=0)) + min_distance + 1
        return cls(run, run * run_stride + start, min_distance)

    @classmethod
    def from_windows(cls, windows: Windows, gap: int = 0) -> "Timeline":
        """Separate windows by `gap` samples, and by at least one dropped window."""
        min_distance = max(windows.shape[2] + gap, windows.settings.step + 1)
        return cls.from_starts(windows.run, windows.start, min_distance)

    def get_distant_mask(self, held_out_mask: np.ndarray) -> np.ndarray:
        """Return which rows are at least `min_distance` from every held-out row."""
        held_out = np.sort(self.position[held_out_mask])
        before = np.searchsorted(held_out, self.position - self.min_distance, "right")
        return np.append(held_out, np.iinfo(np.int64).max)[before] >= (
            self.position + self.min_distance
        )

    def rank_within(self, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's rank in time within its `key`, and the key's row count."""
        order = np.lexsort([self.position, key])
        firsts = np.flatnonzero(np.diff(key[order], prepend=-1))
        sizes = np.diff(firsts, append=len(key))
        rank, size = np.empty((2, len(key)), int)
        rank[order] = np.arange(len(key)) - np.repeat(firsts, sizes)
        size[order] = np.repeat(sizes, sizes)
        return rank, size

    def separate_rows(
        self, held_out_mask: np.ndarray, strata: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the training mask and the held-out mask.

        Rows are removed from `held_out_mask` until every stratum has a training row.
        """
        train_mask = self.get_distant_mask(held_out_mask)
        while (absent := find_absent_strata(strata, train_mask)).size:
            held_out_mask = held_out_mask & self.get_distant_mask(strata == absent[0])
            train_mask = self.get_distant_mask(held_out_mask)
        return train_mask, held_out_mask


def find_absent_strata(strata: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the strata that have rows, but none where `mask` is True."""
    has_rows = np.bincount(strata) > 0
    return np.flatnonzero(has_rows & (np.bincount(strata, mask) == 0))


def count_rows(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the number of rows of each group and stratum, as a matrix."""
    shape = (groups.max() + 1, strata.max() + 1)
    flat_index = np.ravel_multi_index((groups, strata), shape)
    return np.bincount(flat_index, minlength=shape[0] * shape[1]).reshape(shape)


def assign_folds(
    timeline: Timeline, groups: np.ndarray, strata: np.ndarray, fold_count: int
) -> np.ndarray:
    """Return the fold index of each row.

    Groups stay whole, except that the only group of a stratum is cut into blocks.
    """
    counts = count_rows(groups, strata)
    group_counts, totals = np.count_nonzero(counts, axis=0), counts.sum(axis=0)
    is_cut = counts @ (group_counts == 1) > 0
    # Groups with rare strata go first, to the fold with the fewest rows of the stratum.
    rarest = np.where(counts > 0, group_counts, np.inf).argmin(axis=1)
    fold_by_group = np.zeros(len(counts), int)
    fold_sizes = np.zeros((fold_count, counts.shape[1]), int)
    order = np.lexsort([-counts.sum(axis=1), rarest, group_counts[rarest]])
    for group in order[counts[order].any(axis=1) & ~is_cut[order]]:
        # A fold with all rows of a stratum would leave none for training.
        has_entire_stratum = (fold_sizes + counts[group] == totals) @ (
            counts[group] > 0
        )
        keys = [
            fold_sizes.sum(axis=1),
            fold_sizes[:, rarest[group]],
            has_entire_stratum,
        ]
        fold = np.lexsort(keys)[0]
        fold_by_group[group] = fold
        fold_sizes[fold] += counts[group]
    if not is_cut.any():
        return fold_by_group[groups]
    rank, size = timeline.rank_within(groups * counts.shape[1] + strata)
    return np.where(is_cut[groups], rank * fold_count // size, fold_by_group[groups])


def select_held_out_rows(
    timeline: Timeline,
    groups: np.ndarray,
    strata: np.ndarray,
    fraction: float,
    min_group_count: int,
    group_order: np.ndarray | None = None,
) -> np.ndarray:
    """Return a mask of about `fraction` of the rows of every stratum.

    A stratum with `min_group_count` groups or more contributes whole groups, from the
    end of `group_order`. Every other stratum contributes its last rows.
    """
    counts = count_rows(groups, strata)
    order = np.arange(len(counts)) if group_order is None else group_order
    group_counts = np.count_nonzero(counts, axis=0)
    is_eligible = ~counts[:, group_counts < min_group_count].any(axis=1)
    is_held_out = np.zeros(len(counts), bool)
    totals, held_out_counts = counts.sum(axis=0), np.zeros(counts.shape[1], int)
    for stratum in np.argsort(group_counts, kind="stable"):
        candidates = is_eligible & ~is_held_out & (counts[:, stratum] > 0)
        for group in order[candidates[order]][::-1]:
            # Stop at the group boundary nearest to the requested fraction.
            midpoint = held_out_counts[stratum] + counts[group, stratum] / 2
            if held_out_counts[stratum] and midpoint > fraction * totals[stratum]:
                break
            if (held_out_counts + counts[group] < totals)[counts[group] > 0].all():
                is_held_out[group] = True
                held_out_counts += counts[group]
    needs_block = (held_out_counts == 0) & (
        (group_counts < min_group_count) | (not is_held_out.any())
    )
    if not needs_block[strata].any():
        return is_held_out[groups]
    rank, size = timeline.rank_within(strata)
    in_last_block = rank >= size - np.ceil(fraction * size)
    return is_held_out[groups] | (in_last_block & needs_block[strata])
