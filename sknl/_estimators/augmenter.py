"""The two uses of an augmenter: once as a Pipeline step, or on every batch."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import ClassVar, Self

import narwhals as nw
import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sknl._core import parameters
from sknl._core.batching import iterate_row_slices
from sknl._core.containers import InputData, Ragged, Rows
from sknl._core.conversion import to_frame
from sknl._core.input_spec import InputSpec, Layout
from sknl._core.parameters import Constraint, RandomState, draw_seed
from sknl._core.validation import validate_fit_input, validate_predict_input
from sknl._core.windows import Windows
from sknl._estimators.base import Estimator
from sknl._training.config import BatchTransform
from sknl._training.dataset import WeightedDataset
from sknl._training.device import create_generator, use_torch_defaults
from sknl._training.transforms import RowTransform


@dataclass(frozen=True, repr=False, eq=False)
class AugmenterState:
    """The fitted state of an augmenter."""

    transform: RowTransform

    @property
    def input_spec(self) -> InputSpec:
        """The form of the training input."""
        return self.transform.spec

    def create_checkpoint(self) -> Callable[[], None]:
        """Return a function that does nothing, because this state is immutable."""
        return lambda: None


class Augmenter(  # type: ignore[call-arg]
    OneToOneFeatureMixin,
    TransformerMixin,
    Estimator[AugmenterState],
    ABC,
    auto_wrap_output_keys=None,
):
    """A transformer that modifies data in ``fit_transform`` only."""

    p: float
    random_state: RandomState
    _constraints: ClassVar[dict[str, Constraint]] = {
        "p": parameters.require_number(Real, 0, 1),
        "random_state": parameters.SEED,
    }

    @abstractmethod
    def _fit_transform_parameters(
        self, rows: Rows, spec: InputSpec, rng: np.random.Generator
    ) -> RowTransform:
        """Return the transform for `rows`, or raise if it does not apply to them."""

    def create_transform(
        self, rows: Rows, spec: InputSpec, rng: np.random.Generator
    ) -> RowTransform:
        """Return the transform for validated `rows`, without fitting the augmenter."""
        parameters.validate_parameters(self, self._constraints)
        return self._fit_transform_parameters(rows, spec, rng)

    def fit(self, X: InputData, y: object = None) -> Self:
        """Learn the form and the scale of the data.

        Parameters
        ----------
        X : array-like
            Any input that the classifiers take.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._fit(X)
        return self

    def transform(self, X: InputData) -> InputData:
        """Return the data unchanged, because prediction is never augmented.

        Parameters
        ----------
        X : array-like
            Input of the form seen in ``fit``.

        Returns
        -------
        array-like
            The same values.
        """
        rows = validate_predict_input(X, self.state_.input_spec, type(self).__name__)
        if to_frame(X) is not None:
            return X
        return rows.series if isinstance(rows, Ragged) else rows

    def fit_transform(self, X: InputData, y: object = None) -> InputData:
        """Fit, and return one random draw. This differs from ``fit(X).transform(X)``.

        Parameters
        ----------
        X : array-like
            Any input that the classifiers take. It is not modified.
        y : None
            Ignored.

        Returns
        -------
        array-like
            The same rows, of which a fraction `p` is modified, and at least one unless
            `p` is 0. Lazy windows stay lazy.
        """
        rows, seed = self._fit(X)
        spec = self.state_.input_spec
        row_ids = rows.row_ids if isinstance(rows, Windows) else np.arange(len(rows))
        forced_row_id = int(row_ids[seed % len(rows)])
        augment = partial(self.state_.transform.augment_by_id, seed, forced_row_id)
        if isinstance(rows, Windows):
            return rows.with_transform(augment, np.dtype(spec.dtype))
        if isinstance(rows, Ragged):
            series = enumerate(rows.series)
            return [augment(x[None], row_ids[[index]])[0] for index, x in series]
        augmented = np.empty(rows.shape, spec.dtype)
        for part in iterate_row_slices(rows.shape):
            augmented[part] = augment(rows[part], row_ids[part])
        if spec.layout is not Layout.TABLE or (frame := to_frame(X)) is None:
            return augmented
        return frame.with_columns(
            nw.new_series(name, column, backend=frame.implementation)
            for name, column in zip(frame.columns, augmented.T, strict=True)
        ).to_native()

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing. The output keeps the container type, which defines its layout."""
        return self

    def _fit(self, X: InputData) -> tuple[Rows, int]:
        parameters.validate_parameters(self, self._constraints)
        rows, spec = validate_fit_input(X)
        seed = draw_seed(self.random_state)
        with use_torch_defaults():
            transform = self.create_transform(rows, spec, np.random.default_rng(seed))
        self.state_ = AugmenterState(transform)
        return rows, seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


Augmenters = Augmenter | Sequence[Augmenter] | None


def _to_list(augmenters: object) -> list[Augmenter]:
    if isinstance(augmenters, list | tuple):
        return list(augmenters)
    return [] if augmenters is None else [augmenters]  # type: ignore[list-item]


AUGMENTERS = Constraint(
    lambda value: all(isinstance(item, Augmenter) for item in _to_list(value)),
    "None, an ExpAugmenter, a FlipAugmenter or a list of them",
)


def create_batch_transforms(
    augmenters: Augmenters,
    dataset: WeightedDataset,
    spec: InputSpec,
    rng: np.random.Generator,
    call_count: int,
    device: str,
) -> list[BatchTransform]:
    """Return the transforms of the `augmenter` parameter, for one call of training."""
    transforms = []
    for augmenter in _to_list(augmenters):
        augmenter_rng = rng
        if augmenter.random_state is not None:
            seed = draw_seed(copy.deepcopy(augmenter.random_state))
            augmenter_rng = np.random.default_rng([seed, call_count])
        rows = dataset.get_rows()[dataset.draw_sample(augmenter_rng).index]
        transform = augmenter.create_transform(rows, spec, augmenter_rng)
        generator = create_generator(augmenter_rng, device)
        transforms.append(BatchTransform(transform.augment_batch, generator))
    return transforms
