"""The arguments of make_windows that are stored with a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sknl._core.missing import MissingPolicy

#: A parsed JSON object, which may also hold arrays in a saved model.
Document = Mapping[str, Any]


@dataclass(frozen=True)
class WindowSettings:
    """How :func:`make_windows` read a log, so that a new log can be read identically.

    Attributes
    ----------
    step : int
        The number of samples between the starts of consecutive windows.
    time_column, run_column, tag_column, value_column : str or None
        The names of the columns with these roles.
    time_format : str or None
        The ``strptime`` format of the time column.
    resampling_period : float or None
        The `period` argument, in seconds for datetimes.
    max_gap : float or None
        The `max_gap` argument, in seconds for datetimes.
    missing : str
        The policy for missing values.
    hold_limits : tuple of int or None
        Per sensor, the maximum number of consecutive samples that repeat a reading.
    """

    step: int = 1
    time_column: str | None = None
    run_column: str | None = None
    tag_column: str | None = None
    value_column: str | None = None
    time_format: str | None = None
    resampling_period: float | None = None
    max_gap: float | None = None
    missing: MissingPolicy = "error"
    hold_limits: tuple[int, ...] | None = None

    def to_document(self) -> dict[str, object]:
        """Return the JSON object that saved models and ONNX metadata store."""
        return {
            "step": self.step,
            "time_column": self.time_column,
            "run_column": self.run_column,
            "tag_column": self.tag_column,
            "value_column": self.value_column,
            "time_format": self.time_format,
            "resampling_period": self.resampling_period,
            # JSON has no infinity; float() reads the string back.
            "max_gap": "inf" if self.max_gap == float("inf") else self.max_gap,
            "missing": self.missing,
            "hold_limits": self.hold_limits,
        }

    @classmethod
    def from_document(cls, document: Document) -> "WindowSettings":
        """Invert :meth:`to_document`."""
        max_gap, hold_limits = document["max_gap"], document["hold_limits"]
        return cls(
            step=document["step"],
            time_column=document["time_column"],
            run_column=document["run_column"],
            tag_column=document["tag_column"],
            value_column=document["value_column"],
            time_format=document["time_format"],
            resampling_period=document["resampling_period"],
            max_gap=None if max_gap is None else float(max_gap),
            missing=document["missing"],
            hold_limits=None if hold_limits is None else tuple(hold_limits),
        )
