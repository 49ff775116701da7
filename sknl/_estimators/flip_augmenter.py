"""Augmentation by reversing the order of samples."""

from numbers import Integral
from typing import ClassVar, get_args

import numpy as np

from sknl._core import parameters
from sknl._core.containers import Rows
from sknl._core.input_spec import InputSpec
from sknl._core.parameters import Constraint, RandomState
from sknl._estimators.augmenter import Augmenter
from sknl._training.transforms import Flip, FlipKind


class FlipAugmenter(Augmenter, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Flip training windows or images, after Chadha and Schwung.

    As a Pipeline step, ``fit_transform`` makes one draw and ``transform`` **changes
    nothing**, so prediction is never augmented. As an estimator's ``augmenter=``, it
    makes a new draw for every batch.

    Parameters
    ----------
    kind : {"left_right", "blockwise", "bidirectional"}, default="left_right"
        - ``"left_right"``: reverse time, or the columns of an image.
        - ``"blockwise"``: reverse it within each block, leaving the blocks in order.
        - ``"bidirectional"``: reverse both axes: time and the order of the sensors,
          or the columns and rows of an image. Sensors exchange their raw values, so
          this suits an array of identical sensors.
    p : float, default=0.5
        The probability that a row is flipped.
    block_size : int, default=4
        Samples in a block. The last block may be shorter.
    random_state : int, generator or None, default=None
        Seeds the draw. With None, an ``augmenter=`` uses the seed of its estimator.

    See Also
    --------
    ExpAugmenter : Raise the values to random powers.

    References
    ----------
    G. S. Chadha and A. Schwung, "Learning the Non-linearity in Convolutional Neural
    Networks".

    Examples
    --------
    >>> from sknl import FlipAugmenter
    >>> FlipAugmenter("blockwise", p=1, block_size=2).fit_transform([[1, 2, 3, 4, 5]])
    array([[2., 1., 4., 3., 5.]])
    """

    _constraints: ClassVar[dict[str, Constraint]] = Augmenter._constraints | {
        "kind": parameters.require_option(*get_args(FlipKind)),
        "block_size": parameters.require_number(Integral, 2),
    }

    def __init__(
        self,
        kind: FlipKind = "left_right",
        *,
        p: float = 0.5,
        block_size: int = 4,
        random_state: RandomState = None,
    ) -> None:
        self.kind = kind
        self.p = p
        self.block_size = block_size
        self.random_state = random_state

    def _fit_transform_parameters(
        self, rows: Rows, spec: InputSpec, rng: np.random.Generator
    ) -> Flip:
        if spec.layout.is_tabular:
            raise ValueError(
                "A row of a table is one time step, so there is nothing to flip. Cut "
                "the table into windows with make_windows first."
            )
        return Flip(spec, self.p, self.kind, self.block_size)
