"""Has CuPy take its device and pinned memory from blockyard."""

import functools
import importlib
import sys
from ctypes import c_void_p
from typing import Any

from blockyard import _libraries, _native
from blockyard._options import prefer_handover_to_all_streams

__all__ = ["install"]

_STREAM_BLOCKING = 1


def install() -> None:
    """Arrays made from now on use blockyard. Calling it again is harmless."""
    cupy = _libraries.require("cupy")
    cuda = cupy.cuda
    # CuPy has no record_stream, and its own pool never hands a block to another stream.
    prefer_handover_to_all_streams()
    device_pool, pinned_pool = _pools()
    vars(cupy).update(_default_memory_pool=device_pool, _default_pinned_memory_pool=pinned_pool)
    cuda.set_allocator(device_pool.malloc)
    cuda.set_pinned_memory_allocator(pinned_pool.malloc)
    _supply_streams(cuda.Stream)


@functools.cache
def _pools() -> tuple[Any, Any]:
    pools = importlib.import_module("blockyard._cupy_pools")
    return pools.DevicePool(), pools.PinnedPool()


def _flags_and_priority(
    null: bool = False, non_blocking: bool = False, ptds: bool = False, priority: int | None = None
) -> tuple[int, int]:
    """Takes the arguments of cupy.cuda.Stream."""
    return 0 if non_blocking else _STREAM_BLOCKING, priority or 0


@functools.cache
def _supply_streams(stream_type: Any) -> None:
    """Has blockyard create and destroy the handle of each new stream.

    Declaring and retiring would not do. A retired stream may still get work, so under
    handover:all_streams it would keep every later free from reaching another stream.
    """
    create, destroy = stream_type.__init__, stream_type.__del__
    destroy_ours, is_finalizing = _native.function("allocator_stream_destroy"), sys.is_finalizing

    @functools.wraps(create)
    def create_and_replace(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        if self.device_id >= 0:  # Not a default stream.
            handle = c_void_p()
            options = _flags_and_priority(*args, **kwargs)
            _native.call("allocator_stream_create", handle, self.device_id, *options)
            destroy(self)
            self.ptr = self._blockyard_handle = handle.value

    def destroy_either(self: Any) -> None:
        handle = self.__dict__.pop("_blockyard_handle", None)
        if handle is None:
            destroy(self)
        elif not is_finalizing():
            destroy_ours(handle)

    stream_type.__init__, stream_type.__del__ = create_and_replace, destroy_either
