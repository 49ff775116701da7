"""Extremely randomized trees, grown by scikit-learn and stored as plain arrays."""

from typing import NamedTuple

import numpy as np
import sklearn
import torch
from sklearn.tree import ExtraTreeRegressor
from torch import Tensor
from torch.nn import functional

from sknl._models.closed_form.heads import ForestConfig, ForestHead, Standardizer
from sknl._training.closed_form.evidence import Sample
from sknl._training.closed_form.features import fit_standardizer

_TREE_COUNT, _FOLD_TREE_COUNT = 160, 20
_MAX_DEPTH, _MAX_LEAF_COUNT = 16, 256
# The threshold and the bounds of a leaf, which no standardized feature approaches.
_LEAF_LIMIT = 1e6
# Splits are chosen on a random projection of more outputs than this.
_MAX_SPLIT_OUTPUT_COUNT = 6


class _Trees(NamedTuple):
    """The nodes of all trees in one numbering, and each row's leaf in each tree."""

    depth: int
    roots: Tensor
    is_split: Tensor
    children: Tensor
    feature: Tensor
    threshold: Tensor
    leaves: Tensor


def predict_held_out(
    feature_sets: list[Tensor], sample: Sample, rng: np.random.Generator
) -> Tensor:
    """Return the estimates of small forests, (sets, held-out rows, output_count)."""
    features = torch.cat(feature_sets, 1)
    estimates = [features.new_empty(0, len(feature_sets), sample.targets.shape[1])]
    for train, test in sample.folds:
        subsets = [values[train] for values in feature_sets]
        head = fit_forests(
            subsets, sample.targets[train], sample.weights[train], rng, _FOLD_TREE_COUNT
        )
        estimates.append(head(features[test]))
    return torch.cat(estimates).transpose(0, 1)


def fit_forests(
    feature_sets: list[Tensor],
    targets: Tensor,
    weights: Tensor,
    rng: np.random.Generator,
    tree_count: int = _TREE_COUNT,
) -> ForestHead:
    """Return a head on the concatenated `feature_sets`, with one forest per set."""
    features = torch.cat(feature_sets, 1)
    standardizer = Standardizer(features.shape[1], ForestConfig.feature_limit)
    features = fit_standardizer(standardizer, features)
    sizes = [values.shape[1] for values in feature_sets]
    trees = _grow_trees(features, sizes, targets, weights, tree_count, rng)
    head = _create_head(trees, len(sizes), features, targets, weights)
    head.standardizer, head.prior = standardizer, weights @ targets / weights.sum()
    return head


def _grow_trees(
    features: Tensor,
    set_sizes: list[int],
    targets: Tensor,
    weights: Tensor,
    tree_count: int,
    rng: np.random.Generator,
) -> _Trees:
    """Grow regression trees; on one-hot targets their criterion is the Gini index."""
    y = targets.numpy(force=True).astype(float)
    # scikit-learn validates weights for every tree, which takes as long as growing it.
    sample_weight = None if (weights == weights[0]).all() else weights.numpy(force=True)
    estimator = ExtraTreeRegressor(
        max_features="sqrt",
        max_depth=_MAX_DEPTH,
        max_leaf_nodes=_MAX_LEAF_COUNT,
        min_impurity_decrease=1e-12,
        random_state=np.random.RandomState(rng.integers(2**32)),
    )
    trees, leaves, split_features, offset = [], [], [], 0
    with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        for values in features.cpu().split(set_sizes, 1):
            # A split reads one feature of many rows, so columns are contiguous.
            X = np.asfortranarray(values.numpy())
            for _ in range(tree_count):
                projected = y
                if y.shape[1] > _MAX_SPLIT_OUTPUT_COUNT:
                    shape = (y.shape[1], _MAX_SPLIT_OUTPUT_COUNT)
                    projected = y @ rng.standard_normal(shape)
                estimator.fit(X, projected, sample_weight, check_input=False)
                trees.append(estimator.tree_)
                leaves.append(estimator.tree_.apply(X))
                split_features.append(estimator.tree_.feature + offset)
            offset += X.shape[1]
    sizes = np.array([tree.node_count for tree in trees])
    roots = sizes.cumsum() - sizes
    children = np.hstack([[tree.children_left, tree.children_right] for tree in trees])
    arrays = (
        roots,
        children[0] >= 0,
        (children + np.repeat(roots, sizes)).T,
        np.concatenate(split_features),
        np.concatenate([tree.threshold for tree in trees]),
        np.stack(leaves) + roots[:, None],
    )
    return _Trees(
        max(1, *(int(tree.max_depth) for tree in trees)),
        *(torch.as_tensor(array, device=features.device) for array in arrays),
    )


def _create_head(
    trees: _Trees, forest_count: int, features: Tensor, targets: Tensor, weights: Tensor
) -> ForestHead:
    """Return the head with the leaf means and the node ranges of the training rows."""
    is_split = trees.is_split
    # The last column is the total weight. A CPU adds in a reproducible order.
    weighted = (functional.pad(targets, (0, 1), value=1.0) * weights[:, None]).cpu()
    sums = weighted.new_zeros(len(is_split), weighted.shape[1])
    for leaves in trees.leaves.cpu():
        sums.index_add_(0, leaves, weighted)
    leaf_sums = sums[~is_split.cpu()].numpy()
    # Leaves with equal values become one node, and the splits follow the leaves.
    means = leaf_sums[:, :-1] / leaf_sums[:, -1:]
    keys = means.view(np.dtype((np.void, means.strides[0])))[:, 0]
    _, first, leaf_index = np.unique(keys, return_index=True, return_inverse=True)
    leaf_count = len(first)
    new_index = is_split.cumsum(0) - 1 + leaf_count
    new_index[~is_split] = new_index.new_tensor(leaf_index)
    config = ForestConfig(
        forest_count,
        len(trees.roots) // forest_count,
        leaf_count,
        leaf_count + int(is_split.sum()),
        trees.depth,
    )
    head = ForestHead(config, features.shape[1], targets.shape[1]).to(features.device)
    head.leaf_values = features.new_tensor(means[first])
    head.roots[:] = new_index[trees.roots]
    head.child_index[:leaf_count] = torch.arange(leaf_count)[:, None]
    head.child_index[leaf_count:] = new_index[trees.children[is_split]]
    head.split_feature[leaf_count:] = trees.feature[is_split]
    head.threshold[:leaf_count] = _LEAF_LIMIT
    head.threshold[leaf_count:] = trees.threshold[is_split]
    nodes, values, _ = head.trace_paths(features)
    for bound, reduction, sign in zip(
        head.bounds, ("amin", "amax"), (-1, 1), strict=True
    ):
        bound.scatter_reduce_(
            0, nodes.flatten(), values.flatten(), reduction, include_self=False
        )
        bound[:leaf_count] = sign * _LEAF_LIMIT
    return head
