"""Conversion of the linear convolutions of a model to nonlinear ones."""

import copy
from typing import TypeVar

from torch import nn

from sknl.nn._conv import NLConv, NLConv1d, NLConv2d

Model = TypeVar("Model", bound=nn.Module)

_NONLINEAR_CLASSES: dict[type, type[NLConv]] = {
    nn.Conv1d: NLConv1d,
    nn.Conv2d: NLConv2d,
}


def convert_convolutions(model: Model, **options: object) -> Model:
    """Return a copy of `model` whose convolutions have exponents.

    The exponents are initialized to 1, so conversion preserves the outputs. Tied
    weights, hooks and frozen parameters are preserved. Subclasses of
    :class:`torch.nn.Conv1d` and :class:`torch.nn.Conv2d` may override
    ``forward``, so they are not converted.

    Parameters
    ----------
    model : torch.nn.Module
        Any module. It is not modified.
    **options
        The keywords that :class:`NLConv1d` adds to torch's layer.

    Returns
    -------
    torch.nn.Module
        The converted copy.

    See Also
    --------
    NLConv1d : The nonlinear convolution and its options.

    Examples
    --------
    >>> import torch
    >>> from sknl.nn import convert_convolutions
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
    >>> type(convert_convolutions(model, per_filter=False)[0]).__name__
    'NLConv2d'
    """
    model = copy.deepcopy(model)
    layers = [
        module for module in model.modules() if type(module) in _NONLINEAR_CLASSES
    ]
    if not layers:
        raise ValueError("The model has no torch.nn.Conv1d or Conv2d to convert.")
    for layer in layers:
        # Changing the class in place, as torch's lazy modules do, preserves all
        # references to the layer, and its hooks and parameters.
        layer.__class__ = _NONLINEAR_CLASSES[type(layer)]
        layer.initialize_exponents(**options)  # type: ignore[operator]
    return model
