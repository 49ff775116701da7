"""Storage of scikit-learn's objects as skops members, which run no code on loading.

skops is imported on use: that takes a second, and most models do not need it.
"""

import functools

import numpy as np
from scipy.interpolate import BSpline
from sklearn import feature_selection, metrics, model_selection
from sklearn.tree._tree import TREE_LEAF, Tree

from sknl._persistence.schema import SchemaError

_NUMPY_NAMES = ["dtype", "number", "floating", "integer", "inexact", "mean", "median"]
_SKLEARN_TYPES = [
    "calibration._SigmoidCalibration",
    "calibration._TemperatureScaling",
    "compose._column_transformer.make_column_selector",
    "impute._iterative.IterativeImputer",
    "impute._iterative._ImputerTriplet",
    "metrics._scorer._CurveScorer",
    "metrics._scorer._Scorer",
    "tree._tree.Tree",  # _validate_trees checks its indices.
    "utils._metadata_requests.MetadataRequest",
    "utils._metadata_requests.MethodMetadataRequest",
]


def encode_with_skops(value: object) -> bytes:
    """Return the skops archive of `value`, or raise if loading it could run code."""
    import skops.io

    content = skops.io.dumps(value)
    untrusted = set(skops.io.get_untrusted_types(data=content))
    if untrusted := untrusted.difference(_get_trusted_types()):
        raise TypeError(
            f"{type(value).__name__} cannot be saved: it holds {sorted(untrusted)}, "
            "which cannot be loaded safely. Use another step, or joblib.dump."
        )
    return content


def decode_with_skops(content: bytes) -> object:
    """Invert :func:`encode_with_skops`."""
    import skops.io

    value = skops.io.loads(content, trusted=_get_trusted_types())
    _validate_trees(value)
    return value


@functools.cache
def _get_trusted_types() -> list[str]:
    """Return the names without side effects that skops does not trust by default."""
    import skops.io

    members = [
        member
        for module in (feature_selection, metrics, model_selection)
        for name, member in vars(module).items()
        if name.endswith(("chi2", "_classif", "_regression", "_score", "_corrcoef"))
        or name.endswith(("Fold", "Split", "Out", "_loss", "_error"))
    ]
    names = [
        f"{member.__module__}.{member.__name__}"
        for member in members
        if callable(member) and "_validation" not in member.__module__
    ]
    # The names inside a BSpline depend on the version of SciPy.
    spline = skops.io.dumps(BSpline([0.0, 1.0], [1.0], 0))
    return [
        "builtins.slice",
        *(f"numpy.{name}" for name in _NUMPY_NAMES),
        *(f"sklearn.{name}" for name in _SKLEARN_TYPES),
        *names,
        *skops.io.get_untrusted_types(data=spline),
    ]


def _validate_trees(root: object) -> None:
    """Raise unless the node indices of every Tree in `root` are within its bounds.

    scikit-learn follows these indices without bounds checks.
    """
    pending, visited_ids = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in visited_ids:
            continue
        visited_ids.add(id(value))
        if isinstance(value, Tree):
            if not _has_valid_indices(value):
                raise SchemaError("a decision tree has a node index out of range")
        elif isinstance(value, np.ndarray):
            pending.extend(value.flat if value.dtype == object else ())
        elif isinstance(value, list | tuple | set):
            pending.extend(value)
        elif isinstance(value, dict):
            pending.extend(value.values())
        elif not isinstance(value, type):
            pending.extend(getattr(value, "__dict__", {}).values())


def _has_valid_indices(tree: Tree) -> bool:
    if not 0 < tree.node_count <= tree.capacity:
        return False
    splits = np.flatnonzero(tree.children_left != TREE_LEAF)
    children = np.stack([tree.children_left[splits], tree.children_right[splits]])
    features = tree.feature[splits]
    return bool(
        ((splits < children) & (children < tree.node_count)).all()
        and ((features >= 0) & (features < tree.n_features)).all()
    )
