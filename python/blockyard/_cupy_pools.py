"""CuPy's default memory pools, acting on blockyard. Importing this imports CuPy."""

import ctypes
import os
import re
import sys
import threading
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

import cupy

from blockyard import _accounts, _blocks, _glue, _native
from blockyard._arguments import as_size
from blockyard._errors import InvalidArgumentError, OutOfMemoryError
from blockyard._memory import device_count, empty_cache, memory_info, snapshot, stat, stats
from blockyard._options import get_option

_CUDA_ERROR_MEMORY_ALLOCATION = 2
_LIMIT_VARIABLE = "CUPY_GPU_MEMORY_LIMIT"
_UNIT_BYTES = 512  # CuPy's own pool counts in these.


class _Context(ctypes.Structure):
    """CupyContext of api/plugins/cupy.cc."""

    _fields_ = (
        ("current_stream", c_void_p),
        ("recover", py_object),
        ("accounts", c_void_p * _accounts.MAX_DEVICES),
    )


class DevicePool(cupy.cuda.MemoryPool):
    """As in CuPy's own pool, each method is about the current device."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._accounts: dict[int, _accounts.Account] = {}
        self._context = _Context(_current_stream_function(), self._allocate)
        self.malloc = self._new_allocator().malloc

    def free_all_blocks(self, stream: Any = None) -> None:
        empty_cache(self._account().device)

    def n_free_blocks(self) -> int:
        return _count_free_blocks(self._account().device)

    def used_bytes(self) -> int:
        return int(self._account().used_bytes)

    def free_bytes(self) -> int:
        found = stats(self._account().device)
        return found["free_bytes"] + found["pending_bytes.all.current"]

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def set_limit(self, size: float | None = None, fraction: float | None = None) -> None:
        account = self._account()
        account.set_cap(_cap(account.device, size, fraction))

    def get_limit(self) -> int:
        account = self._account()
        limits = account.cap, _accounts.device_limit(account.device)
        return min((limit for limit in limits if limit is not None), default=0)

    def _new_allocator(self) -> Any:
        memory, context = cupy.cuda.memory, self._context
        version = tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2]))
        # An older CuPy aborts if a C function throws.
        if context.current_stream is None or version < (14, 2):
            free = _glue.function("Free")
            return memory.PythonFunctionAllocator(
                self._allocate, lambda ptr, device: free(context.accounts[device], ptr)
            )
        functions = _glue.address("CupyAllocate"), _glue.address("CupyFree")
        return memory.CFunctionAllocator(ctypes.addressof(context), *functions, context)

    def _allocate(self, nbytes: int, device: int) -> int:
        account, stream = self._account(device), cupy.cuda.get_current_stream().ptr
        try:
            return _blocks.as_trial(lambda: account.allocate(nbytes, stream))
        except OutOfMemoryError:
            pass
        try:
            with self._lock, account.counting_arrays_only():
                return _blocks.collect_and_retry(lambda: account.allocate(nbytes, stream))
        except OutOfMemoryError as error:
            reserved = stat("reserved_bytes.all.current", device)
            raise cupy.cuda.memory.OutOfMemoryError(nbytes, reserved, self.get_limit()) from error

    def _account(self, device: int | None = None) -> _accounts.Account:
        if device is None:
            device = cupy.cuda.device.get_device_id()
        if device not in self._accounts:
            with self._lock:
                if device not in self._accounts:
                    self._open(device)
        return self._accounts[device]

    def _open(self, device: int) -> None:
        # CuPy reaches other devices through the runtime, in compiled code that cannot be wrapped.
        # That opens segments but not pages, and without peer access it copies only segments.
        wants_pages = get_option("backing") == "pages" or bool(get_option("spill"))
        pool = _native.POOL_DEFAULT if wants_pages or device_count() == 1 else _native.POOL_LEGACY
        if wants_pages:
            for other in self._accounts:
                _native.check(_glue.function("OpenPeer")(device, other))
                _native.check(_glue.function("OpenPeer")(other, device))
        account = _accounts.Account("cupy", device, pool, _UNIT_BYTES)
        account.set_cap(_cap_of_environment(device))
        self._context.accounts[device] = ctypes.addressof(account)
        self._accounts[device] = account


def _cap(device: int, size: float | None, fraction: float | None) -> int | None:
    """Takes the arguments of CuPy's set_limit, for which 0 is no limit."""
    if fraction is not None:
        if size is not None:
            raise InvalidArgumentError("give a limit's size or its fraction, not both")
        if not 0 <= fraction <= 1:
            raise InvalidArgumentError(f"a limit's fraction must be from 0 to 1, not {fraction}")
        size = fraction * memory_info(device)[1]
    return as_size("limit", int(size or 0)) or None


def _cap_of_environment(device: int) -> int | None:
    text = os.environ.get(_LIMIT_VARIABLE, "0")
    try:
        if text.endswith("%"):
            return _cap(device, None, float(text[:-1]) / 100)
        return _cap(device, int(text), None)
    except ValueError as error:
        raise InvalidArgumentError(f"{_LIMIT_VARIABLE} is {text!r}: {error}") from error


def _current_stream_function() -> int | None:
    """The address of CuPy's `intptr_t get_stream_ptr(int device)`, which Cython exports."""
    open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    try:
        capsule = sys.modules["cupy_backends.cuda.stream"].__pyx_capi__["get_stream_ptr"]
        return int(open_capsule(capsule, b"intptr_t (int)"))
    except (AttributeError, KeyError, ValueError):
        return None


def _count_free_blocks(device: int) -> int:
    return sum(
        block["state"] == "free"
        for found in snapshot()["devices"]
        if found["device"] == device
        for pool in found["pools"]
        for span in pool["spans"]
        for block in span["blocks"]
    )


class _PinnedMemory:
    """What a PinnedMemoryPointer points into. CuPy holds it until its own copies are done."""

    def __init__(self, nbytes: int) -> None:
        own = _glue.function("Own")
        self.ptr = _blocks.allocate_pinned(nbytes)
        self._owner = own(self.ptr, _native.HOST, False)
        self.size = nbytes

    def __int__(self) -> int:
        return self.ptr


class PinnedPool(cupy.cuda.PinnedMemoryPool):
    def malloc(self, size: int) -> Any:
        try:
            memory = _blocks.collect_and_retry(lambda: _PinnedMemory(size))
        except OutOfMemoryError as error:
            # On this error CuPy falls back to a copy from pageable memory.
            raise cupy.cuda.runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error
        return cupy.cuda.PinnedMemoryPointer(memory, 0)

    def free_all_blocks(self) -> None:
        super().free_all_blocks()  # CuPy lets go of the buffers whose copies have ended.
        empty_cache(_native.HOST)

    def n_free_blocks(self) -> int:
        return _count_free_blocks(_native.HOST)
