"""Data sets for examples and benchmarks."""

from sknl.datasets._images import load_image_folder
from sknl.datasets._reactor import make_reactor_faults
from sknl.datasets._tennessee_eastman import fetch_tennessee_eastman

__all__ = ["fetch_tennessee_eastman", "load_image_folder", "make_reactor_faults"]
