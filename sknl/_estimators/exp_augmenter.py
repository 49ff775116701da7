"""Augmentation by random exponents."""

from typing import ClassVar, get_args

import numpy as np

from sknl._core import parameters
from sknl._core.containers import Rows
from sknl._core.input_spec import InputSpec
from sknl._core.parameters import Constraint, RandomState
from sknl._estimators.augmenter import Augmenter
from sknl._models.scaling import compute_robust_scale, to_channels_first
from sknl._training.dataset import draw_sample_indices, to_tensor
from sknl._training.transforms import ExponentAxis, RandomExponent


class ExpAugmenter(Augmenter, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Raise training data to random powers, after Chadha and Schwung.

    Each value is centred and scaled by its sensor, mapped by
    ``z * (|z| + 0.1) ** (exponent - 1)``, and converted back to raw units.

    As a Pipeline step, ``fit_transform`` makes one draw and ``transform`` **changes
    nothing**, so prediction is never augmented. As an estimator's ``augmenter=``, it
    makes a new draw for every batch.

    Parameters
    ----------
    exponent_range : (float, float), default=(0.25, 1.75)
        Exponents are uniform in this range. The paper's is (-2, 4).
    p : float, default=0.005
        The probability that a row is modified. A high probability masks small faults.
    per : {"sensor", "time", "value"}, default="sensor"
        A row gets one exponent for each sensor, for each time step or pixel, or for
        each value.
    random_state : int, generator or None, default=None
        Seeds the draw. With None, an ``augmenter=`` uses the seed of its estimator.

    Attributes
    ----------
    centre_, scale_ : ndarray of shape (sensors,)
        The median and robust standard deviation of each sensor.

    See Also
    --------
    FlipAugmenter : Reverse time or the axes of an image.

    References
    ----------
    G. S. Chadha and A. Schwung, "Learning the Non-linearity in Convolutional Neural
    Networks".

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import ExpAugmenter
    >>> X = np.random.default_rng(0).normal(size=(100, 3, 8))
    >>> augmenter = ExpAugmenter(random_state=0)
    >>> np.array_equal(augmenter.fit_transform(X), X)
    False
    >>> np.array_equal(augmenter.transform(X), X)
    True
    """

    _constraints: ClassVar[dict[str, Constraint]] = Augmenter._constraints | {
        "exponent_range": parameters.RANGE,
        "per": parameters.require_option(*get_args(ExponentAxis)),
    }

    def __init__(
        self,
        exponent_range: tuple[float, float] = (0.25, 1.75),
        *,
        p: float = 0.005,
        per: ExponentAxis = "sensor",
        random_state: RandomState = None,
    ) -> None:
        self.exponent_range = exponent_range
        self.p = p
        self.per = per
        self.random_state = random_state

    @property
    def centre_(self) -> np.ndarray:
        """The median of each sensor."""
        return self._get_transform().center

    @property
    def scale_(self) -> np.ndarray:
        """The robust standard deviation of each sensor."""
        return self._get_transform().scale

    def _get_transform(self) -> RandomExponent:
        transform = self.state_.transform
        assert isinstance(transform, RandomExponent)
        return transform

    def _fit_transform_parameters(
        self, rows: Rows, spec: InputSpec, rng: np.random.Generator
    ) -> RandomExponent:
        sample = to_tensor(rows[draw_sample_indices(rows.shape, rng)])
        statistics = compute_robust_scale(to_channels_first(sample, spec.layout))
        center, scale = (tensor.flatten().numpy() for tensor in statistics)
        return RandomExponent(
            spec, self.p, self.exponent_range, self.per, center, scale
        )
