"""Layers with learned nonlinearities, usable in any torch model."""

from sknl.nn._conv import NLConv1d, NLConv2d, freeze
from sknl.nn._convert import convert_convolutions
from sknl.nn._hyper_basis import HyperBasis

__all__ = ["HyperBasis", "NLConv1d", "NLConv2d", "convert_convolutions", "freeze"]
