"""The nonlinear convolutional classifier."""

from collections.abc import Sequence
from typing import ClassVar, get_args

from numpy.typing import ArrayLike

from sknl._core import parameters
from sknl._core.parameters import Constraint, RandomState
from sknl._estimators.augmenter import Augmenters
from sknl._estimators.classifier import CLASS_WEIGHT, NetworkClassifier
from sknl._estimators.network_estimator import AutoCount
from sknl._estimators.nlcnn_base import BaseNLCNN
from sknl._estimators.solvers import Solver
from sknl._training.targets import ClassWeight
from sknl.nn._conv import Structure
from sknl.nn._exponents import Constraint as ExponentConstraint


class NLCNNClassifier(NetworkClassifier, BaseNLCNN):
    """A convolutional classifier for sensor data and images that learns exponents.

    It takes data in raw units and needs no tuning. An (n, d) array holds univariate
    series, and a DataFrame with named columns holds one time step of d sensors.
    Three axes are (n, sensors, time), a list may hold series of unequal length, and
    four axes are images.

    Parameters
    ----------
    solver : {"auto", "gradient", "closed_form"}, default="auto"
        "gradient" trains the network. "closed_form" fits fixed filters, patches and
        spectra without gradient descent, and is much faster. "auto" combines the two
        with weights from held-out predictions.
    structure : str, default="channel"
        Which values share an exponent: "channel", "position", "elementwise",
        "bilinear" or "full". See :class:`sknl.nn.NLConv1d`.
    per_filter : bool, default=False
        Whether each filter has its own exponents, at a few times the cost.
    exponents : float or array-like, default=1.0
        Initial or fixed exponents. A number applies to every layer. An array applies
        to the first layer, where for the diagonal structures it broadcasts to
        (filters, sensors, kernel); later layers then have 1.
    learn_exponents : bool, default=True
        Whether the exponents are fitted. With False and ``exponents=1.0``, every
        exponent is 1.
    constraint : {"clip", "gradient", "sigmoid", "reflect"}, default="clip"
        How learned exponents are kept within `bounds`.
    bounds : (float, float), default=(0.5, 2.0)
        The range of learned exponents. It must include 1.
    eps : float, default=0.1
        The power is nearly linear for scaled magnitudes well below this.
    n_filters : int, default=64
        The number of filters in each layer.
    n_layers : int or "auto", default="auto"
        The number of convolutions; "auto" is 3, or 4 for long series and for images
        over 16 pixels.
    kernel_size : int or "auto", default="auto"
        An odd number of taps. On long input or many sensors the first layer has a
        stride, and a correspondingly wider kernel.
    max_epochs : int or "auto", default="auto"
        Passes over the data. "auto" is the smallest number that gives a step count
        which grows slowly with the data, so every row trains at least once.
    batch_size : int or "auto", default="auto"
        The maximum number of rows in a step; "auto" grows from 32 to 256 with the data.
    learning_rate : float, default=0.007
        The peak learning rate of AdamW. `partial_fit` uses a fifth of it.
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
    NLCNNRegressor : The same model for real-valued targets.
    HBFNClassifier : A classifier for vectors and photographs that flags unknown input.
    NoveltyDetector : Monitoring without labelled faults.

    References
    ----------
    G. S. Chadha and A. Schwung, "Learning the Non-linearity in Convolutional Neural
    Networks".

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import NLCNNClassifier
    >>> X = np.random.default_rng(0).normal(300, 2, size=(40, 2, 16))
    >>> X[20:, 0] += 10
    >>> y = ["normal"] * 20 + ["hot"] * 20
    >>> model = NLCNNClassifier(max_epochs=20, random_state=0).fit(X, y)
    >>> model.predict(X[[0, -1]]).tolist()
    ['normal', 'hot']
    """

    _constraints: ClassVar[dict[str, Constraint]] = BaseNLCNN._constraints | {
        "constraint": parameters.require_option(*get_args(ExponentConstraint)),
        "bounds": parameters.RANGE,
        "eps": parameters.POSITIVE,
        "class_weight": CLASS_WEIGHT,
    }
    ARCHITECTURE_PARAMETERS = (
        *BaseNLCNN.ARCHITECTURE_PARAMETERS,
        "constraint",
        "bounds",
        "eps",
    )

    def __init__(
        self,
        *,
        solver: Solver = "auto",
        structure: Structure = "channel",
        per_filter: bool = False,
        exponents: ArrayLike = 1.0,
        learn_exponents: bool = True,
        constraint: ExponentConstraint = "clip",
        bounds: tuple[float, float] = (0.5, 2.0),
        eps: float = 0.1,
        n_filters: int = 64,
        n_layers: AutoCount = "auto",
        kernel_size: AutoCount = "auto",
        max_epochs: AutoCount = "auto",
        batch_size: AutoCount = "auto",
        learning_rate: float = 0.007,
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
        self.structure = structure
        self.per_filter = per_filter
        self.exponents = exponents
        self.learn_exponents = learn_exponents
        self.constraint = constraint
        self.bounds = bounds
        self.eps = eps
        self.n_filters = n_filters
        self.n_layers = n_layers
        self.kernel_size = kernel_size
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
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
