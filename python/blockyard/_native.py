"""Finds and loads libblockyard.so, and calls its C API. Nothing loads before the first call."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import blockyard
from blockyard._errors import (
    Error,
    InvalidArgumentError,
    MissingLibraryError,
    NoDriverError,
    OutOfMemoryError,
)

SONAME = "libblockyard.so.0"

HOST = -128
POOL_DEFAULT = 0
POOL_LEGACY = 1

StatVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_uint64)
OomCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_size_t, c_int)

# The parameters after the allocator of each function of blockyard.h that Python calls.
PARAMETERS: dict[str, tuple[Any, ...]] = {
    "allocator_empty_cache": (c_int,),
    "allocator_free": (c_void_p,),
    "allocator_malloc": (POINTER(c_void_p), c_size_t, c_int, c_void_p, c_uint64),
    "allocator_record_stream": (c_void_p, c_void_p),
    "allocator_stat": (c_int, c_char_p, POINTER(c_uint64)),
    "allocator_stream_create": (POINTER(c_void_p), c_int, c_uint, c_int),
    "allocator_stream_destroy": (c_void_p,),
    "allocator_stream_synchronize": (c_void_p, c_int),
    "configure": (c_char_p,),
    "device_count": (POINTER(c_int),),
    "device_synchronize": (c_int,),
    "driver_name": (POINTER(c_char_p),),
    "dump": (c_int, POINTER(c_void_p)),
    "free_on_stream": (c_void_p, c_void_p),
    "get_device": (POINTER(c_int),),
    "get_option": (c_char_p, POINTER(c_char_p)),
    "host_malloc": (POINTER(c_void_p), c_size_t),
    "memcpy": (c_void_p, c_void_p, c_size_t, c_int),
    "memcpy_async": (c_void_p, c_void_p, c_size_t, c_int, c_void_p),
    "memory_info": (c_int, POINTER(c_size_t), POINTER(c_size_t)),
    "pool_empty_cache": (c_int, c_uint64),
    "pool_pause": (c_int, c_uint64, c_uint),
    "pool_resume": (c_int, c_uint64),
    "pool_stat": (c_int, c_uint64, c_char_p, POINTER(c_uint64)),
    "pool_visit_stats": (c_int, c_uint64, StatVisitor, c_void_p),
    "reset_peaks": (c_int,),
    "reset_totals": (c_int,),
    "scope_pop": (),
    "scope_push": (c_char_p,),
    "set_limit": (c_int, c_size_t),
    "set_oom_callback": (OomCallback, c_void_p),
    "unspill": (c_int,),
    "visit_stats": (c_int, StatVisitor, c_void_p),
}

_ERRORS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: OutOfMemoryError,
    3: InvalidArgumentError,
    4: InvalidArgumentError,
    5: NoDriverError,
}


def find(path: str) -> Path:
    """Locates a source or built file by its path in the repository, such as api/blockyard.h."""
    package = Path(__file__).absolute().parent
    if (package / "_bundled").is_dir():
        roots, remedy = [package / "_bundled"], "Reinstall blockyard."
    else:
        checkout = package.parent.parent
        roots = [checkout, checkout / "bazel-bin"]
        remedy = "In a checkout, run: ./bazelw build //python:blockyard"
    for root in roots:
        if (root / path).exists():
            return root / path
    raise MissingLibraryError(f"cannot find {path} in {roots[-1]}. {remedy}")


def load(path: Path) -> ctypes.CDLL:
    """Loads a shared library. Calls into it release the interpreter's lock."""
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise MissingLibraryError(f"cannot load {path}: {error}") from error


@functools.cache
def library_path() -> Path:
    """The copy to use. A second one in the process would be a second allocator."""
    if override := os.environ.get("BLOCKYARD_LIBRARY"):
        return Path(override).absolute()
    return _loaded_copy() or find(f"api/{SONAME}")


class _SymbolInfo(ctypes.Structure):
    """What dladdr fills."""

    _fields_ = (("file", c_char_p), ("rest", c_void_p * 3))


def _loaded_copy() -> Path | None:
    """The library that something else in the process, such as an extension, has loaded."""
    try:
        loaded = ctypes.CDLL(SONAME, os.RTLD_NOLOAD)
    except OSError:
        return None
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(loaded.blockyard_version, ctypes.byref(info))
    path = Path(os.fsdecode(info.file))
    loaded.blockyard_version.restype = c_char_p
    # The package also calls internal functions, which differ between releases.
    if (found := decode(loaded.blockyard_version())) != blockyard.__version__:
        raise MissingLibraryError(
            f"this process has loaded blockyard {found} from {path}, but the Python package is "
            f"{blockyard.__version__}. Install the same release of both."
        )
    return path


@functools.cache
def library() -> ctypes.CDLL:
    """The loaded library, to which any library loaded later that needs it is bound."""
    loaded = load(library_path())
    if not hasattr(loaded, "blockyard_version"):
        raise MissingLibraryError(f"{library_path()} is not blockyard's library")
    loaded.blockyard_last_error.restype = c_char_p
    loaded.blockyard_version.restype = c_char_p
    return loaded


def version() -> str:
    return decode(library().blockyard_version())


def last_error() -> str:
    return decode(library().blockyard_last_error())


def check(code: int) -> None:
    """Raises the exception for what a function of the C API has just returned on this thread."""
    if code:
        raise _ERRORS.get(code, Error)(last_error())


@functools.cache
def function(name: str) -> Callable[..., int]:
    """blockyard_<name>, bound to the process-wide allocator. It returns an error code."""
    raw = library()[f"blockyard_{name}"]
    raw.argtypes = (c_void_p, *PARAMETERS[name])
    return functools.partial(raw, None)


def call(name: str, *arguments: object) -> None:
    """Calls blockyard_<name> on the process-wide allocator, and raises if it fails."""
    check(function(name)(*arguments))


def encode(text: str) -> bytes:
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} contains a NUL character")
    return text.encode(errors="surrogateescape")


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


def take_text(pointer: c_void_p) -> str:
    """Copies and frees a string that the library has handed over."""
    try:
        return decode(ctypes.string_at(pointer))
    finally:
        ctypes.CDLL(None).free(pointer)
