"""Allocation for the plug-ins."""

import functools
import gc
from collections.abc import Callable
from ctypes import c_bool, c_void_p
from typing import Any, TypeVar

from blockyard import _native
from blockyard._arguments import as_size
from blockyard._errors import OutOfMemoryError
from blockyard._stream import Stream

_T = TypeVar("_T")

# For each device, a stream on which only blockyard's own waits are ever queued.
_idle_streams: dict[int, Stream] = {}


def allocate(nbytes: int, device: int, stream: int, pool: int = _native.POOL_DEFAULT) -> int:
    ptr = c_void_p()
    _native.call("allocator_malloc", ptr, as_size("size", nbytes), device, stream, pool)
    return ptr.value or 0


def allocate_for_any_stream(nbytes: int, device: int, pool: int = _native.POOL_DEFAULT) -> int:
    """Gives a block that no earlier work still uses. Wait for the device before freeing it."""
    stream = _idle_streams.get(device) or _idle_streams.setdefault(device, Stream(device))
    ptr = allocate(nbytes, device, stream.handle, pool)
    try:
        stream.synchronize()
    except BaseException:
        _native.function("allocator_free")(ptr)
        raise
    return ptr


def drop_idle_stream(device: int) -> None:
    _idle_streams.pop(device, None)


def allocate_pinned(nbytes: int) -> int:
    ptr = c_void_p()
    _native.call("host_malloc", ptr, as_size("size", nbytes))
    return ptr.value or 0


@functools.cache
def _set_trial() -> Any:
    function = _native.library().blockyard_internal_set_trial
    function.argtypes, function.restype = (c_bool,), c_bool
    return function


def as_trial(attempt: Callable[[], _T]) -> _T:
    """Calls `attempt`, whose failure does not count, as the caller will try again."""
    earlier = _set_trial()(True)
    try:
        return attempt()
    finally:
        _set_trial()(earlier)


def collect_and_retry(attempt: Callable[[], _T]) -> _T:
    """Calls `attempt`, and once more if memory is short: garbage in cycles may hold some."""
    try:
        return as_trial(attempt)
    except OutOfMemoryError:
        gc.collect()
    return attempt()
