"""Plots of a model and its predictions, as scikit-learn Displays.

``from_estimator`` creates a display and draws it. The display stores the plotted
values, ``ax_`` and ``figure_``, and ``plot`` draws it again.
"""

from sknl.plot._attribution import AttributionDisplay
from sknl.plot._diagnosis import DiagnosisDisplay
from sknl.plot._exponent import ExponentDisplay
from sknl.plot._receptive_field import ReceptiveFieldDisplay
from sknl.plot._training_curve import TrainingCurveDisplay

__all__ = [
    "AttributionDisplay",
    "DiagnosisDisplay",
    "ExponentDisplay",
    "ReceptiveFieldDisplay",
    "TrainingCurveDisplay",
]
