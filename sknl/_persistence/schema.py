"""Strict access to a stored document, and the mapping of its keys to attributes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Generic, TypeVar

from torch import nn

#: A JSON object whose leaves may also be NumPy arrays or bytes.
Document = dict[str, Any]
Record = TypeVar("Record")


class SchemaError(ValueError):
    """A document has a missing, unknown or malformed entry."""


class IncompatibleModelError(ValueError):
    """The file is valid, but cannot be loaded with these arguments or this version."""


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of :func:`sknl.load`."""

    backbone: nn.Module | str | PathLike[str] | None
    device: str

    def get_backbone(self) -> nn.Module:
        """Return `backbone`, which a model with a custom backbone requires."""
        if not isinstance(self.backbone, nn.Module):
            raise IncompatibleModelError(
                "This model has a custom backbone, whose code is not in the file. Pass "
                "a module of the same architecture: load(path, backbone=module)."
            )
        return self.backbone


def check_keys(document: object, *expected_keys: str) -> Document:
    """Return `document` if it is an object with exactly `expected_keys`."""
    if not isinstance(document, dict):
        raise SchemaError(f"expected an object; got {type(document).__name__}")
    if difference := set(document) ^ set(expected_keys):
        raise SchemaError(f"the keys {sorted(difference)} are missing or unknown")
    return document


def look_up_tag(table: Mapping[str, Record], tag: object, description: str) -> Record:
    """Return the entry of `table` for a stored type `tag`."""
    if not isinstance(tag, str) or tag not in table:
        raise SchemaError(f"the {description} {tag!r} is unknown")
    return table[tag]


@contextmanager
def report_malformed(description: str) -> Iterator[None]:
    """Convert errors into SchemaError, in a block that only reads stored values."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise SchemaError(f"{description} is malformed: {error!r}") from error


def decode_document(
    document: object, decode: Callable[[Document], Record], description: str
) -> Record:
    """Apply a ``from_document`` method, and refuse keys that it does not write."""
    with report_malformed(description):
        record: Any = decode(document)  # type: ignore[arg-type]
    check_keys(document, *record.to_document())
    return record


def to_tuples(value: object) -> object:
    """Convert the lists of a JSON value to tuples."""
    return tuple(map(to_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class RecordCodec(Generic[Record]):
    """Stores a dataclass under literal keys.

    Attributes
    ----------
    attributes : mapping
        From each key in the file to the name of an attribute.
    converters : mapping
        From a key to the codec of a nested record, or to a function that restores the
        type of its JSON value. Other lists become tuples.
    """

    record_type: Callable[..., Record]
    attributes: Mapping[str, str]
    converters: Mapping[str, "RecordCodec[Any] | Callable[[Any], object]"] = field(
        default_factory=dict
    )

    def encode(self, record: Record) -> Document:
        """Return the document of `record`."""
        document = {}
        for key, attribute in self.attributes.items():
            value, converter = getattr(record, attribute), self.converters.get(key)
            is_nested = isinstance(converter, RecordCodec) and value is not None
            document[key] = converter.encode(value) if is_nested else value  # type: ignore[union-attr]
        return document

    def decode(self, document: object) -> Record:
        """Invert :meth:`encode`."""
        arguments = {}
        for key, value in check_keys(document, *self.attributes).items():
            converter = self.converters.get(key, to_tuples)
            if isinstance(converter, RecordCodec):
                value = None if value is None else converter.decode(value)
            else:
                with report_malformed(f"the value of {key!r}"):
                    value = converter(value)
            arguments[self.attributes[key]] = value
        return self.record_type(**arguments)


def map_names(*keys: str) -> dict[str, str]:
    """Return the table for stored `keys` that equal the names in the code.

    After a rename in the code, move the key to an explicit ``{key: new_name}`` entry.
    """
    return {key: key for key in keys}
