"""The last two metadata entries of an export: optional outputs and a checksum.

Concatenated protobuf messages merge. The entry ``sknl_optional_outputs`` holds, in
hexadecimal, a message that declares further graph outputs when it is appended to the
file. ``sknl_checksum`` is the SHA-256 of all bytes before its own entry. Both are read
from the bytes, so that loading needs neither onnx nor a second session.
"""

import hashlib
import re

OPTIONAL_OUTPUTS_KEY = "sknl_optional_outputs"
CHECKSUM_KEY = "sknl_checksum"

# ModelProto.metadata_props (field 14, 81 bytes) = {key: 13 bytes, value: 64 bytes}.
_CHECKSUM_HEADER = b"\x72\x51\x0a\x0d" + CHECKSUM_KEY.encode() + b"\x12\x40"
_CHECKSUM_ENTRY_SIZE = len(_CHECKSUM_HEADER) + 64
# The tag of an entry's value, its length as a varint, and the hexadecimal value.
_HEXADECIMAL_VALUE = re.compile(rb"\x12[\x80-\xff]*[\x00-\x7f]([0-9a-f]*)")


def append_checksum(content: bytes) -> bytes:
    """Return the serialized model `content` with a checksum entry at its end."""
    return content + _make_checksum_entry(content)


def has_valid_checksum(content: bytes) -> bool:
    """Return whether `content` ends with the checksum entry of the bytes before it."""
    body = memoryview(content)[:-_CHECKSUM_ENTRY_SIZE]
    return content.endswith(_make_checksum_entry(body))


def declare_optional_outputs(content: bytes) -> bytes:
    """Return a model with a valid checksum, with its optional outputs declared."""
    key = OPTIONAL_OUTPUTS_KEY.encode()
    match = _HEXADECIMAL_VALUE.match(content, content.rindex(key) + len(key))
    assert match is not None
    return content + bytes.fromhex(match[1].decode())


def _make_checksum_entry(body: bytes | memoryview) -> bytes:
    return _CHECKSUM_HEADER + hashlib.sha256(body).hexdigest().encode()
