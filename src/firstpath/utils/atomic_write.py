"""Writing a file so that a failure leaves the old one as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type FilePath = str | os.PathLike[str]

STANDARD_OUTPUT_NAME = "standard output"


@contextmanager
def report_errors_as(name: FilePath, temporary_path: Path | None = None) -> Iterator[None]:
    """Put `name` in an OSError that names no file, as a failed write does, or names `temporary_path`."""
    try:
        yield
    except OSError as error:
        if error.filename in (None, temporary_path and str(temporary_path)):
            error.filename = os.fspath(name)
        raise


@contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block has ended without an error."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device is written to, not replaced
        with report_errors_as(path), Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        with report_errors_as(path, temporary_path):
            with temporary_path.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
