"""Finds the compiled shim, or has it built once, and loads it."""

import contextlib
import ctypes
import fcntl
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from blockyard import _native
from blockyard._errors import Error
from blockyard.torch import _build

PREBUILT = Path(__file__).absolute().parent / "prebuilt"


@ctypes.CFUNCTYPE(ctypes.c_bool)
def _has_process_group() -> bool:
    """Only a program that has one can register a MemPool with NCCL."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


class Shim:
    """The full back end."""

    def __init__(self, path: Path) -> None:
        # The shim names no path of libblockyard.so, so that either can be moved.
        ctypes.CDLL(str(_native.library_path()), ctypes.RTLD_GLOBAL)
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise _build.BuildError(f"cannot load {path}: {error}") from error

    def install(self, torch: Any) -> None:
        self._call("install")
        self._call("set_registration_probe", _has_process_group)
        # Before PyTorch 2.10 this is how settings change, and it tells nobody.
        if hasattr(torch._C, "_cuda_cudaCachingAllocator_set_allocator_settings"):
            torch._C._cuda_cudaCachingAllocator_set_allocator_settings = self._set_settings

    def prefer_segments(self) -> bool:
        """Selects segments unless the user chooses a backing. False if the user has already."""
        return self._ask("prefer_segments")

    def uses_pages(self) -> bool:
        return self._ask("uses_pages")

    def use_tags(self) -> None:
        self._call("use_tags")

    def _set_settings(self, text: str) -> None:
        self._call("set_settings", _native.encode(text))

    def _ask(self, name: str) -> bool:
        answer = ctypes.c_bool()
        self._call(name, ctypes.byref(answer))
        return answer.value

    def _call(self, name: str, *arguments: object) -> None:
        function = self._library[f"blockyard_internal_torch_{name}"]
        function.restype = ctypes.c_char_p
        if message := function(*arguments):
            raise Error(_native.decode(message))


def load(target: _build.Target) -> Shim:
    _native.library()
    if found := find(target):
        return Shim(found)
    with contextlib.suppress(OSError):
        if cache := _cache():
            return Shim(build_once(target, cache))
    # With nowhere to keep it, as on a read-only image, each process builds its own.
    try:
        with tempfile.TemporaryDirectory(prefix="blockyard-") as folder:
            return Shim(build_once(target, Path(folder)))
    except OSError as error:
        raise _build.BuildError(f"there is no folder to build in: {error}") from error


def find(target: _build.Target) -> Path | None:
    name = target.file_name()
    paths = [folder / name for folder in (PREBUILT, _cache()) if folder]
    return next((path for path in paths if os.access(path, os.R_OK)), None)


def build_once(target: _build.Target, folder: Path) -> Path:
    """Of several processes that start together, one builds and the others wait for it."""
    path = folder.absolute() / target.file_name()
    if path.exists():
        return path
    _build.compile_command(target)  # If this fails, leave no trace and wait for nobody.
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        # Without locks, as on some network file systems, all build, which is only slower.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            print(f"blockyard: building for PyTorch {target.version} in {folder}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                partial = Path(scratch, path.name)
                _build.build(target, partial)
                partial.replace(path)
    return path


def _cache() -> Path | None:
    if chosen := os.environ.get("BLOCKYARD_TORCH_CACHE"):
        return Path(chosen).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "blockyard/torch" if base.is_absolute() else None
