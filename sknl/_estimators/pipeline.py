"""A Pipeline whose steps need no names."""

from collections.abc import Sequence
from typing import Self

from numpy.typing import ArrayLike
from skl2onnx import update_registered_converter
from skl2onnx.operator_converters.pipelines import convert_pipeline
from sklearn import pipeline
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sknl._core.containers import InputData
from sknl._estimators.base import rollback_on_error
from sknl._training.feature_cache import Memory


class Pipeline(pipeline.Pipeline):
    """scikit-learn's Pipeline, which also takes steps without names.

    Such steps are named as :func:`sklearn.pipeline.make_pipeline` names them. A fit
    that fails leaves every step as it was.

    Parameters
    ----------
    steps : list
        Estimators, or (name, estimator) pairs.
    transform_input, memory, verbose
        As in :class:`sklearn.pipeline.Pipeline`.

    Examples
    --------
    >>> from sknl import ExpAugmenter, NLCNNClassifier, Pipeline
    >>> list(Pipeline([ExpAugmenter(), NLCNNClassifier()]).named_steps)
    ['expaugmenter', 'nlcnnclassifier']
    """

    def __init__(
        self,
        steps: Sequence[object],
        *,
        transform_input: list[str] | None = None,
        memory: Memory = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            _add_step_names(steps),
            transform_input=transform_input,
            memory=memory,
            verbose=verbose,
        )

    def fit(self, X: InputData, y: ArrayLike | None = None, **params: object) -> Self:
        """Fit each step in turn, as :meth:`sklearn.pipeline.Pipeline.fit` does."""
        with rollback_on_error(self._get_estimators()):
            return super().fit(X, y, **params)

    @available_if(lambda self: hasattr(self.steps[-1][1], "partial_fit"))
    def partial_fit(
        self, X: InputData, y: ArrayLike, *args: object, **params: object
    ) -> Self:
        """Transform `X`, and pass it to ``partial_fit`` of the last step.

        An earlier step is fitted on the first call if it is not fitted yet, and is
        fixed after that. Augmenters among the steps do not modify the rows.

        Parameters
        ----------
        X, y : array-like
            The next rows of the stream, and their targets.
        *args, **params
            Further arguments of the last step, such as `classes`.

        Returns
        -------
        self
        """
        *steps, (name, estimator) = self.steps
        params = {key.removeprefix(f"{name}__"): item for key, item in params.items()}
        # The last step rolls itself back, and a checkpoint of it costs time.
        with rollback_on_error(self._get_estimators(excluded=estimator)):
            for _, step in steps:
                if step is None or step == "passthrough":
                    continue
                try:
                    check_is_fitted(step)
                except NotFittedError:
                    step.fit(X, y)
                X = step.transform(X)
            estimator.partial_fit(X, y, *args, **params)
        return self

    def _get_estimators(self, excluded: object = None) -> list[BaseEstimator]:
        values = [self, *self.get_params().values()]
        return [
            value
            for value in values
            if isinstance(value, BaseEstimator) and value is not excluded
        ]

    def set_params(self, **params: object) -> Self:
        """Set parameters; new `steps` may lack names too."""
        if "steps" in params:
            params["steps"] = _add_step_names(params["steps"])
        return super().set_params(**params)


# skl2onnx converts any Pipeline, but looks up its options by the exact type.
update_registered_converter(
    Pipeline, "SknlPipeline", lambda _: None, convert_pipeline, options="passthrough"
)


def _add_step_names(steps: object) -> object:
    if not isinstance(steps, list | tuple):
        return steps
    unnamed = [step for step in steps if not isinstance(step, tuple | list)]
    if not unnamed:  # clone requires the identical list.
        return steps
    named = iter(pipeline.make_pipeline(*unnamed).steps)
    return [step if isinstance(step, tuple | list) else next(named) for step in steps]
