"""The hyper basis function regressor."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sknl._core.containers import Rows
from sknl._core.parameters import RandomState
from sknl._estimators.augmenter import Augmenters
from sknl._estimators.hbfn_base import Backbone, BaseHBFN
from sknl._estimators.network_estimator import (
    AutoCount,
    FitArguments,
    NetworkEstimator,
    TrainingData,
)
from sknl._estimators.nlcnn_regressor import BackboneRegressor
from sknl._estimators.regressor import NetworkRegressor
from sknl._estimators.solvers import Solver
from sknl._models.network import Network
from sknl._training.feature_cache import Memory
from sknl._training.stages import Stage, TrainingRun
from sknl.nn._hyper_basis import Field, Kernel


class HBFNRegressor(NetworkRegressor, BaseHBFN):
    """A hyper basis function network for real-valued targets.

    It takes data in raw units. An (n, d) array or a DataFrame holds feature vectors.
    Series (n, sensors, time) and images pass through a backbone first.

    Except for images, the prediction is a weighted mean of the network and of a
    regression whose linear term extrapolates. Errors on held-out runs or blocks
    determine the weights, and calibrate :meth:`predict_interval`.

    Parameters
    ----------
    solver : {"auto", "gradient", "closed_form"}, default="auto"
        Whether closed-form members join the network on series: where they help,
        never, or always. The backbone and the head train by gradient descent under
        every solver.
    n_neurons : int or "auto", default="auto"
        The number of kernels; "auto" is 64, or four per output if that is more.
    kernel : {"gaussian", "cauchy", "epanechnikov"}, default="gaussian"
        See :class:`sknl.nn.HyperBasis`.
    field : {"spherical", "diagonal", "low_rank", "full"}, default="low_rank"
        The shape of each receptive field. "spherical" is the classic RBF network.
    rank : int, default=4
        The number of directions of a low-rank field.
    backbone : str, path, Module, NLCNNRegressor or None, default=None
        The encoder that maps series and images to features.

        - None: no encoder for vectors, and "nlcnn" otherwise.
        - "nlcnn", or an :class:`NLCNNRegressor` that holds its settings: that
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
    max_epochs : int or "auto", default="auto"
        Passes over the data. "auto" is the smallest number that gives a step count
        which grows slowly with the data. The first three quarters of the passes omit
        the held-out rows, and the rest are skipped if the network gets little weight.
    batch_size : int or "auto", default="auto"
        The maximum number of rows in a step; "auto" grows from 32 to 256 with the data.
    learning_rate : float, default=0.02
        The peak learning rate of the output weights.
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
    HBFNClassifier : The same model for class labels.
    NLCNNRegressor : The first choice for sensor logs.

    References
    ----------
    Y. Bodyanskiy, A. Deineko, O. Hontsa and O. Zeleniy, "Convolutional hyper basis
    function neural network and its online learning in the image recognition task",
    2021.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sknl import HBFNRegressor
    >>> X, y = make_friedman1(600, random_state=0)
    >>> model = HBFNRegressor(random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """

    def __init__(
        self,
        *,
        solver: Solver = "auto",
        n_neurons: AutoCount = "auto",
        kernel: Kernel = "gaussian",
        field: Field = "low_rank",
        rank: int = 4,
        backbone: Backbone = None,
        image_size: AutoCount = "auto",
        fine_tune_epochs: int = 0,
        fine_tune_rate: float = 1e-5,
        memory: Memory = None,
        max_epochs: AutoCount = "auto",
        batch_size: AutoCount = "auto",
        learning_rate: float = 0.02,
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
        self.backbone = backbone
        self.image_size = image_size
        self.fine_tune_epochs = fine_tune_epochs
        self.fine_tune_rate = fine_tune_rate
        self.memory = memory
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.augmenter = augmenter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def _has_perceptrons(self, data: TrainingData) -> bool:
        # On vectors, the perceptrons would have the same input as the head.
        return super()._has_perceptrons(data) and data.input_spec.layout.is_series

    def _get_network_stages(self, data: TrainingData) -> list[Stage]:
        assert data.arguments is not None
        train_backbone = partial(self._train_backbone, arguments=data.arguments)
        return [train_backbone, *super()._get_network_stages(data)]

    def _train_backbone(self, run: TrainingRun, arguments: FitArguments) -> None:
        """Train an untrained NLCNN encoder on the rows of `run`."""
        encoder = run.network.encoder
        if not (run.is_initial_fit and encoder.is_trained_from_scratch):
            return
        template = self._create_backbone_estimator(int(run.rng.integers(2**32)))
        weights = np.zeros(run.dataset.rows.shape[0])
        weights[run.dataset.index] = run.dataset.weights
        backbone = BackboneRegressor(**template.get_params(deep=False)).fit(
            arguments.X,
            arguments.y,
            weights,
            X_val=arguments.X_val,
            y_val=arguments.y_val,
        )
        encoder.load_state_dict(backbone.state_.network.encoder.state_dict())

    def _compute_outputs(self, rows: Rows) -> dict[str, np.ndarray]:
        return self._evaluate(_compute_precise_outputs, rows)

    def _evaluate(
        self, function: Callable[[Network, Tensor], dict[str, Tensor]], rows: Rows
    ) -> dict[str, np.ndarray]:
        if self.state_.input_spec.layout.is_image:
            return super()._evaluate(function, rows)
        # The lag model reads the raw rows, which the feature cache does not hold.
        return NetworkEstimator._evaluate(self, function, rows)


def _compute_precise_outputs(network: Network, x: Tensor) -> dict[str, Tensor]:
    """Return the outputs, with a float64 head if it reads float64 input directly.

    In float32, the rounding error of the head depends on the batch size.
    """
    if network.encoder.is_identity and x.dtype == torch.float64:
        head = copy.deepcopy(network.get_head()).double()
        network = Network(network.encoder, head, network.task, network.guard)
    return network.compute_outputs(x)
