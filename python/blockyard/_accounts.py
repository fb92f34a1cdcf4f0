"""What one library has live on one device, and the cap that its own settings put on that.

A program caps a library to leave room for other libraries, or for other processes. So the cap
always counts that library's arrays. While no other plug-in is in use, it is the device's limit
too, which also bounds the cache.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_uint64, c_void_p

from blockyard import _glue, _libraries, _native
from blockyard._arguments import as_size
from blockyard._errors import OutOfMemoryError
from blockyard._memory import stats
from blockyard._options import set_named_limit

MAX_DEVICES = 128  # As in api/plugins/account.h.
_OVER_CAP = -1
_NO_CAP = 2**64 - 1
# How a user sets each library's cap.
_CAP_SETTINGS = {
    "cupy": "CUPY_GPU_MEMORY_LIMIT or the CuPy pool's set_limit",
    "jax": "XLA_PYTHON_CLIENT_MEM_FRACTION or XLA_CLIENT_MEM_FRACTION",
}


class Account(ctypes.Structure):
    """Account of api/plugins/account.h."""

    _fields_ = (
        ("device", c_int),
        ("pool", c_uint64),
        ("unit_bytes", c_size_t),
        ("used_bytes", c_size_t),
        ("cap_bytes", c_size_t),
    )

    def __init__(self, library: str, device: int, pool: int, unit_bytes: int) -> None:
        super().__init__(device, pool, unit_bytes, 0, _NO_CAP)
        self._library = library
        # The limit that the cap has replaced, if it has; None is no limit.
        self._replaced: list[int | None] = []
        # Never freed: arrays may be dropped after the interpreter has cleaned up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        _libraries.call_on_new_library(self._restore_limit)

    @property
    def cap(self) -> int | None:
        return None if self.cap_bytes == _NO_CAP else int(self.cap_bytes)

    def set_cap(self, nbytes: int | None) -> None:
        self._restore_limit()
        self.cap_bytes = _NO_CAP if nbytes is None else as_size("limit", nbytes)
        if nbytes is not None and _libraries.is_only(self._library):
            limit = device_limit(self.device)
            if limit is None or nbytes < limit:
                self._replaced.append(limit)
                set_named_limit(nbytes, self.device, _CAP_SETTINGS[self._library])

    def allocate(self, nbytes: int, stream: int) -> int:
        ptr = c_void_p()
        arguments = ctypes.addressof(self), ptr, as_size("size", nbytes), stream
        code = _glue.function("Allocate")(*arguments)
        if code == _OVER_CAP:
            missing = self.used_bytes + nbytes + (-nbytes % self.unit_bytes) - self.cap_bytes
            raise OutOfMemoryError(
                f"{_libraries.LIBRARIES[self._library].title} asked for {nbytes:,} bytes on device "
                f"{self.device} with {self.used_bytes:,} live, and its own limit is "
                f"{self.cap:,}. {missing:,} bytes are missing: "
                f"raise {_CAP_SETTINGS[self._library]}, or free arrays"
            )
        _native.check(code)
        return ptr.value or 0

    @contextlib.contextmanager
    def counting_arrays_only(self) -> Iterator[None]:
        """Memory comes in pages, so an array that is within the cap may be over the limit."""
        self._restore_limit()
        try:
            yield
        finally:
            self.set_cap(self.cap)

    def _restore_limit(self) -> None:
        if self._replaced:
            replaced = self._replaced.pop()
            # A limit that the program has set since then stays.
            if device_limit(self.device) == self.cap:
                set_named_limit(replaced, self.device, None)


def device_limit(device: int) -> int | None:
    found = stats(device)
    return found["limit_bytes"] if found["has_limit"] else None
