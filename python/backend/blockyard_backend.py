"""Builds the Python package: Bazel compiles, and hatchling packs.

With BLOCKYARD_BUILT set to a folder laid out like bazel-bin, Bazel does not run.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling import build as hatchling

build_sdist = hatchling.build_sdist


def _bazel(*arguments: str) -> None:
    # pip's isolation would hide pip itself from the scripts that bazelw runs.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    # With no terminal to ask on, bazelw never installs a system package.
    if subprocess.call(["./bazelw", *arguments], env=environment, stdin=subprocess.DEVNULL) != 0:
        sys.exit(f"blockyard: `./bazelw {' '.join(arguments)}` failed; see its output above")


@contextlib.contextmanager
def _compiled() -> Iterator[None]:
    if "BLOCKYARD_BUILT" in os.environ:
        yield
        return
    is_fresh_copy = not os.path.lexists("bazel-out")
    _bazel("build", "//python:blockyard")
    try:
        yield
    finally:
        if is_fresh_copy:
            # Such as pip's temporary clone: leave no server running and no build tree behind.
            _bazel("clean", "--expunge")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _compiled():
        return str(hatchling.build_wheel(wheel_directory, config_settings))


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return list(hatchling.get_requires_for_build_editable(config_settings))


def build_editable(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    _bazel("build", "//python:blockyard")
    return str(hatchling.build_editable(wheel_directory, config_settings))
