"""Atomic file replacement."""

import os
import shutil
import stat
import tempfile
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` to a temporary file, flush it, and rename it to `path`.

    An existing file keeps its permissions. A read-only one raises PermissionError,
    although a rename needs only the permission of the directory.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a directory; expected a file path.")
    # os.access is always True for root, so the mode is checked too.
    write_bits = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    if target.exists() and not (
        os.access(target, os.W_OK) and target.stat().st_mode & write_bits
    ):
        raise PermissionError(f"{target} is read-only, so it was not replaced.")
    # Unlike mkstemp, a file in a temporary directory gets the umask's permissions.
    with tempfile.TemporaryDirectory(prefix=".sknl-", dir=target.parent) as directory:
        temporary_path = Path(directory, "content")
        with open(temporary_path, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary_path)
        os.replace(temporary_path, target)
