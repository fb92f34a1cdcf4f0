"""Writes the report's file, and never at the cost of another."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import blockyard
from blockyard._cli._terminal import printable

# Every release's page has this near its top.
_SIGNATURE = b": GPU memory</title>"
_TOP_BYTES = 4096


def check(path: Path, source: Path) -> None:
    """Fails now, rather than after the work."""
    if not path.parent.is_dir():
        problem = "its folder does not exist"
    elif path.is_dir():
        problem = "it is a folder"
    elif path.exists() and source.exists() and path.samefile(source):
        problem = "it is the file to read"
    elif path.is_file() and not _may_replace(path):
        problem = "it exists, and is not a report; remove it, or choose another name"
    else:
        return
    raise _error(path, problem)


def write(path: Path, page: str) -> None:
    """Afterwards the file has the whole page, or is as it was."""
    try:
        if path.exists() and not path.is_file():  # Such as a pipe.
            path.write_text(page, encoding="utf-8")
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".blockyard-", dir=target.parent) as folder:
            partial = Path(folder, "page")
            partial.write_text(page, encoding="utf-8")
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            partial.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _error(path, error.strerror or str(error)) from error


def _may_replace(path: Path) -> bool:
    with path.open("rb") as file:
        top = file.read(_TOP_BYTES)
    return not top or (top.startswith(b"<!doctype html>") and _SIGNATURE in top)


def _error(path: Path, problem: str) -> blockyard.Error:
    return blockyard.Error(f"cannot write {printable(str(path))}: {problem}")
