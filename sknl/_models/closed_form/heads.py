"""Estimators of the target matrix that need no gradient descent."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


class Standardizer(nn.Module):
    """Centers and scales features, and clamps them to plus or minus `limit`."""

    center: Tensor
    inverse_scale: Tensor

    def __init__(self, feature_count: int, limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("center", torch.zeros(feature_count))
        self.register_buffer("inverse_scale", torch.ones(feature_count))

    def forward(self, features: Tensor) -> Tensor:
        """Return the standardized `features`."""
        standardized = (features - self.center).mul_(self.inverse_scale)
        return standardized.clamp_(-self.limit, self.limit)


class RidgeHead(nn.Module):
    """An affine function of standardized features."""

    weight: Tensor
    bias: Tensor

    def __init__(self, feature_count: int, output_count: int, limit: float) -> None:
        super().__init__()
        self.standardizer = Standardizer(feature_count, limit)
        self.register_buffer("weight", torch.zeros(feature_count, output_count))
        self.register_buffer("bias", torch.zeros(output_count))

    def forward(self, features: Tensor) -> Tensor:
        """Return (rows, output_count)."""
        return self.standardizer(features) @ self.weight + self.bias


@dataclass(frozen=True)
class ForestConfig:
    """The sizes and constants of :class:`ForestHead`, in standard deviations.

    Attributes
    ----------
    forest_count, tree_count : int
        The number of forests, and of trees in one forest.
    leaf_count, node_count : int
        The number of distinct leaf values, and that plus the number of splits.
    ramp_width : float
        A tree loses weight linearly within this distance of a threshold on its path.
    extrapolation_penalty : float
        A tree's weight is divided by 1 plus this times the total distance by which the
        features on its path exceed the range of the training rows at their nodes.
    """

    forest_count: int
    tree_count: int
    leaf_count: int
    node_count: int
    depth: int
    ramp_width: float = 0.1
    extrapolation_penalty: float = 3.0
    prior_weight: float = 0.01
    feature_limit: float = 100.0


class ForestHead(nn.Module):
    """Forests whose weighted means of trees are continuous in the features.

    A tree's weight is zero where its value jumps, so a rounding error cannot change
    the result by much. Nodes below `leaf_count` are leaves and their own children.
    """

    roots: Tensor
    split_feature: Tensor
    child_index: Tensor
    threshold: Tensor
    bounds: Tensor
    leaf_values: Tensor
    prior: Tensor

    def __init__(
        self, config: ForestConfig, feature_count: int, output_count: int
    ) -> None:
        super().__init__()
        self.config, count = config, config.node_count
        self.standardizer = Standardizer(feature_count, config.feature_limit)
        self.register_buffer(
            "roots", torch.zeros(config.forest_count * config.tree_count).int()
        )
        self.register_buffer("split_feature", torch.zeros(count).int())
        self.register_buffer("child_index", torch.zeros(count, 2).int())
        self.register_buffer("threshold", torch.zeros(count))
        self.register_buffer("bounds", torch.zeros(2, count))
        self.register_buffer(
            "leaf_values", torch.zeros(config.leaf_count, output_count)
        )
        self.register_buffer("prior", torch.zeros(output_count))

    def forward(self, features: Tensor) -> Tensor:
        """Return (rows, forest_count, output_count)."""
        config = self.config
        nodes, values, leaves = self.trace_paths(self.standardizer(features))
        threshold, lower, upper = (
            table.index_select(0, nodes.flatten()).view_as(values)
            for table in (self.threshold, *self.bounds)
        )
        margin = (values - threshold).abs().amin(0)
        excess = (lower - values).maximum(values - upper).relu().sum(0)
        weights = (margin / config.ramp_width).clamp(max=1.0)
        weights = weights / (1 + config.extrapolation_penalty * excess)
        shape = (-1, config.forest_count, config.tree_count)
        weights = weights.view(shape)[:, :, None]
        tree_outputs = functional.embedding(leaves.view(shape), self.leaf_values)
        total = (weights @ tree_outputs)[:, :, 0] + config.prior_weight * self.prior
        return total / (weights.sum(3) + config.prior_weight)

    def trace_paths(self, standardized: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the nodes and tested values, (depth, rows * trees), and the leaves."""
        row_count, feature_count = standardized.shape
        rows = torch.arange(row_count, device=standardized.device)[:, None]
        offset = (rows * feature_count).expand(-1, len(self.roots)).flatten()
        node = self.roots.long().repeat(row_count)
        split_feature, child = (
            self.split_feature.long(),
            self.child_index.long().flatten(),
        )
        features, nodes, values = standardized.flatten(), [], []
        for _ in range(self.config.depth):
            value = features.index_select(
                0, offset + split_feature.index_select(0, node)
            )
            nodes.append(node)
            values.append(value)
            is_right = value > self.threshold.index_select(0, node)
            node = child.index_select(0, node + node + is_right)
        return torch.stack(nodes), torch.stack(values), node
