"""The hyper basis function classifier."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, Self, get_args

import numpy as np

from sknl._core import parameters
from sknl._core.containers import InputData
from sknl._core.parameters import Constraint, RandomState
from sknl._estimators.augmenter import Augmenters
from sknl._estimators.classifier import CLASS_WEIGHT, NetworkClassifier
from sknl._estimators.hbfn_base import Backbone, BaseHBFN
from sknl._estimators.network_estimator import AutoCount, TrainingData
from sknl._estimators.solvers import Solver
from sknl._models.hyper_basis_head import CenterInitialization
from sknl._models.novelty import NoveltyScorer
from sknl._models.tasks import Loss
from sknl._training.calibration import FALSE_ALARM_RATE, calibrate_on_rows
from sknl._training.feature_cache import Memory
from sknl._training.hyper_basis_stages import get_hyper_basis_head
from sknl._training.novelty_stages import fit_novelty_scorer, update_novelty_scorer
from sknl._training.stages import Stage
from sknl._training.targets import ClassWeight
from sknl._windows.leakage import check_leakage
from sknl.nn._hyper_basis import Field, Kernel


class HBFNClassifier(NetworkClassifier, BaseHBFN):
    """A network of kernels on learned ellipsoids, for vectors, series and images.

    It takes data in raw units. An (n, d) array or a DataFrame holds feature vectors.
    Series (n, sensors, time) and images pass through a backbone first.

    Parameters
    ----------
    solver : {"auto", "gradient", "closed_form"}, default="auto"
        Whether closed-form members join the network on series: where they help,
        never, or always. The backbone and the head train by gradient descent under
        every solver.
    n_neurons : int or "auto", default="auto"
        The number of kernels; "auto" is four per class, from 64 to 400, and at least
        one per class.
    kernel : {"gaussian", "cauchy", "epanechnikov"}, default="gaussian"
        See :class:`sknl.nn.HyperBasis`.
    field : {"spherical", "diagonal", "low_rank", "full"}, default="low_rank"
        The shape of each receptive field. "spherical" is the classic RBF network.
    rank : int, default=4
        The number of directions of a low-rank field.
    tune : {"all", "weights"}, default="all"
        Whether centres and fields are trained too, or only the output weights.
    loss : {"cross_entropy", "squared_error"}, default="cross_entropy"
        The training criterion.
    init : {"kmeans", "samples"}, default="kmeans"
        Whether centres start from k-means within each class, or from random rows.
    backbone : str, path, Module, NLCNNClassifier or None, default=None
        The encoder that maps series and images to features.

        - None: no encoder for vectors, and "nlcnn" otherwise.
        - "nlcnn", or an :class:`NLCNNClassifier` that holds its settings: that
          network, which is trained on the same rows first. It works offline.
        - The name of a timm model, whose weights are downloaded, or a directory with
          its ``config.json`` and ``model.safetensors``.
        - A torch module, which is copied. It receives images as (n, channels, height,
          width) from 0 to 1, and other input in raw units, in float32.
    image_size : int or "auto", default="auto"
        The side length to which images are resized for a timm model or a module. For
        timm, "auto" keeps the shorter side between 96 pixels and the native size.
    fine_tune_epochs : int, default=0
        The epochs of a second stage, in which the backbone is trained too.
    fine_tune_rate : float, default=1e-05
        The constant learning rate of that stage.
    memory : str, joblib.Memory or None, default=None
        A cache directory for the features of a frozen backbone, so that a search over
        the head computes them once per fold.
    false_alarm_rate : float, default=0.05
        The fraction of rows of known classes that `is_unknown` may flag. With few
        training runs the threshold errs towards fewer alarms.
    max_epochs : int or "auto", default="auto"
        Passes over the data. "auto" is the smallest number that gives a step count
        which grows slowly with the data, so every row trains at least once.
    batch_size : int or "auto", default="auto"
        The maximum number of rows in a step; "auto" grows from 32 to 256 with the data.
    learning_rate : float, default=0.02
        The peak learning rate of the output weights.
    centre_rate : float, default=0.04
        The peak learning rate of the centres.
    field_rate : float, default=0.01
        The peak learning rate of the fields.
    class_weight : dict, list of dicts, "balanced" or None, default=None
        The weight of each class in the loss; one dict per label column.
    augmenter : augmenter, list of them or None, default=None
        Applied in order, with a new draw for every batch.
    early_stopping : bool, default=False
        Whether to stop when the validation loss no longer falls, and restore the best
        weights. Without `X_val`, rows that do not overlap training are held out.
    validation_fraction : float, default=0.1
        The fraction of the rows that early stopping holds out.
    n_iter_no_change : int or "auto", default="auto"
        The number of epochs without improvement after which training stops; "auto" is
        a quarter of all epochs, and at least 3.
    warm_start : bool, default=False
        Whether `fit` continues from the current weights and scaling.
    callbacks : list, default=None
        skorch callbacks. An ``LRScheduler`` replaces the built-in schedule.
    device : str, default="cpu"
        "cpu", "cuda", "cuda:N", or "auto" for CUDA if it is available.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, generator or None, default=None
        With the same number of torch threads, a seed gives the same model on a CPU.

    See Also
    --------
    HBFNRegressor : The same model for real-valued targets.
    NLCNNClassifier : The first choice for sensor logs.
    NoveltyDetector : Monitoring without labelled faults.

    References
    ----------
    Y. Bodyanskiy, A. Deineko, O. Hontsa and O. Zeleniy, "Convolutional hyper basis
    function neural network and its online learning in the image recognition task",
    2021.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sknl import HBFNClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = HBFNClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _constraints: ClassVar[dict[str, Constraint]] = BaseHBFN._constraints | {
        "tune": parameters.require_option("all", "weights"),
        "loss": parameters.require_option(*get_args(Loss)),
        "init": parameters.require_option(*get_args(CenterInitialization)),
        "false_alarm_rate": FALSE_ALARM_RATE,
        "centre_rate": parameters.require_number(Real, 0),
        "field_rate": parameters.require_number(Real, 0),
        "class_weight": CLASS_WEIGHT,
    }
    ARCHITECTURE_PARAMETERS = (*BaseHBFN.ARCHITECTURE_PARAMETERS, "loss", "init")

    def __init__(
        self,
        *,
        solver: Solver = "auto",
        n_neurons: AutoCount = "auto",
        kernel: Kernel = "gaussian",
        field: Field = "low_rank",
        rank: int = 4,
        tune: Literal["all", "weights"] = "all",
        loss: Loss = "cross_entropy",
        init: CenterInitialization = "kmeans",
        backbone: Backbone = None,
        image_size: AutoCount = "auto",
        fine_tune_epochs: int = 0,
        fine_tune_rate: float = 1e-5,
        memory: Memory = None,
        false_alarm_rate: float = 0.05,
        max_epochs: AutoCount = "auto",
        batch_size: AutoCount = "auto",
        learning_rate: float = 0.02,
        centre_rate: float = 0.04,
        field_rate: float = 0.01,
        class_weight: ClassWeight = None,
        augmenter: Augmenters = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: AutoCount = "auto",
        warm_start: bool = False,
        callbacks: Sequence[object] | None = None,
        device: str = "cpu",
        verbose: int = 0,
        random_state: RandomState = None,
    ) -> None:
        self.solver = solver
        self.n_neurons = n_neurons
        self.kernel = kernel
        self.field = field
        self.rank = rank
        self.tune = tune
        self.loss = loss
        self.init = init
        self.backbone = backbone
        self.image_size = image_size
        self.fine_tune_epochs = fine_tune_epochs
        self.fine_tune_rate = fine_tune_rate
        self.memory = memory
        self.false_alarm_rate = false_alarm_rate
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.centre_rate = centre_rate
        self.field_rate = field_rate
        self.class_weight = class_weight
        self.augmenter = augmenter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @property
    def threshold_(self) -> float:
        """The score below which `is_unknown` flags a row."""
        return float(self._get_novelty_scorer().threshold)

    def score_samples(self, X: InputData) -> np.ndarray:
        """Return the novelty score of each row; higher is more like the training data.

        The features are standardized by the nearest class, and combined by the formula
        of :class:`NoveltyDetector`.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n,)
            Scores of at most 0.
        """
        return self._predict_output(X, "score")

    def is_unknown(self, X: InputData) -> np.ndarray:
        """Flag the rows that score below ``threshold_``.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        boolean ndarray of shape (n,)
            True where a row resembles none of the classes, or has a failed sensor.
        """
        return self.score_samples(X) < self.threshold_

    def calibrate_threshold(self, X: InputData) -> Self:
        """Set ``threshold_`` so that it flags `false_alarm_rate` of rows like these.

        Parameters
        ----------
        X : array-like
            Rows of known classes, from runs that the model was not trained on, in
            order of time. They must hold as much data as five rows without overlap.
            With few of them the threshold errs towards fewer alarms.

        Returns
        -------
        self
        """
        parameters.validate_parameters(self, self._constraints)
        scorer, rows = self._get_novelty_scorer(), self.state_.validate_input(X)
        check_leakage(self.state_.training_record, rows)
        outputs, saturation = self._compute_outputs(rows), scorer.config.saturation
        scorer.set_threshold(
            calibrate_on_rows(rows, outputs, saturation, self.false_alarm_rate)
        )
        return self

    def _get_novelty_scorer(self) -> NoveltyScorer:
        scorer = get_hyper_basis_head(self.state_.network).novelty
        assert isinstance(scorer, NoveltyScorer)
        return scorer

    def _get_fit_stages(self, data: TrainingData) -> list[Stage]:
        stage = partial(
            fit_novelty_scorer,
            false_alarm_rate=self.false_alarm_rate,
            memory=self.memory,
        )
        return [*super()._get_fit_stages(data), stage]

    def _get_stream_stages(self, data: TrainingData) -> list[Stage]:
        stage = partial(
            update_novelty_scorer,
            false_alarm_rate=self.false_alarm_rate,
            memory=self.memory,
        )
        return [*super()._get_stream_stages(data), stage]
