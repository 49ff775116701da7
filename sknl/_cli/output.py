"""Output that appears completely or not at all."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def validate_output_path(path: Path, other_paths: Sequence[Path]) -> None:
    """Raise ValueError unless `path` can be written and is none of `other_paths`."""
    target = path.resolve()
    if any(target == other.resolve() for other in other_paths):
        raise ValueError(
            f"{path}: the output would overwrite another file of this command."
        )
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"{path}: expected a file name in an existing directory.")
    is_read_only = target.exists() and not target.stat().st_mode & 0o222
    if is_read_only or not os.access(
        target if target.exists() else target.parent, os.W_OK
    ):
        raise ValueError(f"{path}: the output is read-only.")


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that becomes `path`, or goes to stdout, on success."""
    if path is None or (path.exists() and not path.is_file()):  # A device or a pipe.
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            if path is None:
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            else:
                with path.open("wb") as destination:
                    shutil.copyfileobj(file, destination)
        return
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".sknl-", dir=target.parent) as directory:
        temporary_path = Path(directory, "content")
        with temporary_path.open("wb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
