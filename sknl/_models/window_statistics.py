"""The statistics of residual series that the novelty detector monitors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from sknl._models.residuals import Residuals

ResidualName = Literal["level", "whitened", "innovation"]
FunctionName = Literal["mean", "log_variance"]

#: Shorter windows have no autoregression and no log variance.
MIN_DYNAMIC_LENGTH = 8


class WindowStatistic(NamedTuple):
    """One statistic per sensor, of the last `span` samples of a residual series.

    `weight` multiplies its standard score.
    """

    residual: ResidualName
    function: FunctionName
    span: int
    weight: float = 1.0


def parse_statistic(
    fields: tuple[ResidualName, FunctionName, int, float],
) -> WindowStatistic:
    """Return the statistic with stored `fields`, or raise ValueError."""
    residual, function, span, weight = fields
    if residual not in get_args(ResidualName) or function not in get_args(FunctionName):
        raise ValueError(f"The statistic {function!r} of {residual!r} is unknown.")
    return WindowStatistic(residual, function, span, weight)


def select_statistics(length: int) -> tuple[WindowStatistic, ...]:
    """Return the statistics for windows of `length` samples.

    Statistics of the end of the window respond quickly to the start and the end of a
    fault. Those of the whole window detect smaller changes. The spans and weights were
    tuned on the Tennessee Eastman validation runs and the development servers.
    """
    mean_span = max(length // 8, 1)
    if length < MIN_DYNAMIC_LENGTH:
        last_sample = (
            WindowStatistic("level", "mean", 1),
            WindowStatistic("whitened", "mean", 1),
        )
        whole_window = (WindowStatistic("whitened", "mean", length),)
        return last_sample if length == 1 else last_sample + whole_window
    variance_span = max(3 * length // 8, MIN_DYNAMIC_LENGTH)
    return (
        WindowStatistic("level", "mean", mean_span),
        WindowStatistic("innovation", "mean", mean_span),
        WindowStatistic("innovation", "mean", length),
        WindowStatistic("level", "log_variance", length),
        WindowStatistic("whitened", "log_variance", variance_span, 1.2),
        WindowStatistic("innovation", "log_variance", length, 1.3),
    )


def compute_statistics(
    residuals: Residuals, statistics: Sequence[WindowStatistic], variance_floor: float
) -> Tensor:
    """Return the values of `statistics`, of shape (rows, statistics, sensors)."""
    series_by_name = {
        "level": residuals.level,
        "whitened": residuals.whitened,
        "innovation": residuals.innovation,
    }
    columns = []
    for statistic in statistics:
        series = series_by_name[statistic.residual][..., -statistic.span :]
        value = series.mean(2)
        if statistic.function == "log_variance":
            centered = series - value[..., None]
            value = ((centered * centered).mean(2) + variance_floor).log()
        columns.append(value)
    return torch.stack(columns, 1)
