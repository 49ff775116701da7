"""The base class of the displays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Text properties that render dollar signs and underscores in user text literally.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class Display(ABC):
    """A plot that stores its values."""

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        self
        """
        if ax is None:
            try:
                from matplotlib import pyplot
            except ModuleNotFoundError as error:
                raise ModuleNotFoundError(
                    "Plots need matplotlib. Install it with: pip install matplotlib"
                ) from error
            size = self._get_figure_size()
            ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
        self.ax_, self.figure_ = ax, ax.figure
        self._draw_axes(ax)
        return self

    def _get_figure_size(self) -> tuple[float, float]:
        return 7, 4.2

    @abstractmethod
    def _draw_axes(self, ax: "Axes") -> None: ...


def get_display_names(
    names: Sequence[str] | None, count: int, prefix: str
) -> list[str]:
    """Return `names`, or `count` numbered names if there are none."""
    return list(names or (f"{prefix} {index}" for index in range(count)))
