"""The parameters that cannot change while an estimator continues training."""

from collections.abc import Mapping
from typing import ClassVar, Protocol

from torch import nn

from sknl._core.parameters import to_builtin_types


class HasArchitecture(Protocol):
    """An estimator that lists the parameters which shape its network."""

    ARCHITECTURE_PARAMETERS: ClassVar[tuple[str, ...]]


def describe_architecture(estimator: HasArchitecture) -> dict[str, object]:
    """Return the architecture parameters as JSON values, nested ones included."""
    architecture: dict[str, object] = {}
    for name in estimator.ARCHITECTURE_PARAMETERS:
        value = getattr(estimator, name)
        if hasattr(value, "ARCHITECTURE_PARAMETERS"):
            nested = describe_architecture(value).items()
            architecture |= {f"{name}__{key}": item for key, item in nested}
        is_module = isinstance(value, nn.Module) or hasattr(value, "get_params")
        architecture[name] = "module" if is_module else to_builtin_types(value)
    return architecture


def check_architecture(
    estimator: HasArchitecture, fitted_architecture: Mapping[str, object]
) -> None:
    """Raise ValueError if a parameter of `estimator` differs from its fitted value."""
    current = describe_architecture(estimator)
    for name, fitted_value in fitted_architecture.items():
        if name in current and current[name] != fitted_value:
            raise ValueError(
                f"Cannot continue training: {name!r} has changed from {fitted_value!r} "
                f"to {current[name]!r}. Restore it, or call fit with warm_start=False."
            )
