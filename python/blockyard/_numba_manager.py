"""Numba's external memory manager. Import it only after numba.cuda."""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from ctypes import c_void_p
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from blockyard import _blocks, _native
from blockyard._errors import OutOfMemoryError
from blockyard._memory import empty_cache, memory_info, stat
from blockyard._options import get_option
from blockyard._quarantine import Quarantine

_CUDA_ERROR_OUT_OF_MEMORY = 2


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Serves one device. Numba names no stream, so every block must suit all of them."""

    interface_version = 1

    def initialize(self) -> None:
        # Numba's own queue of host frees cannot work until it has a capacity.
        if not self.deallocations.memory_capacity:
            self.deallocations.memory_capacity = memory_info(self._device)[1]

    @functools.cached_property
    def _device(self) -> int:
        # A context that someone made by hand may have a bare CUdevice.
        device = self.context.device
        return int(getattr(device, "id", device))

    @functools.cached_property
    def _quarantine(self) -> Quarantine:
        return Quarantine(self._device)

    def memalloc(self, size: int) -> Any:
        try:
            ptr = self._allocate_or_spill(size)
        except OutOfMemoryError as error:
            raise driver.CudaAPIError(_CUDA_ERROR_OUT_OF_MEMORY, str(error)) from error
        allocations, quarantine = self.allocations, self._quarantine

        def release() -> None:
            allocations.pop(ptr, None)
            quarantine.add(ptr, size)

        # A slice refers to its array's memory only weakly, so a plain MemoryPointer would be
        # freed under it. This one is counted, and kept alive here.
        allocations[ptr] = memory = driver.AutoFreePointer(
            weakref.proxy(self.context), c_void_p(ptr), size, finalizer=release
        )
        return memory.own()

    def _allocate_or_spill(self, size: int) -> int:
        in_segments = functools.partial(_blocks.collect_and_retry, lambda: self._allocate(size))
        if not get_option("spill"):
            return in_segments()
        with contextlib.suppress(OutOfMemoryError):
            return _blocks.as_trial(in_segments)
        # Only pages can spill.
        return _blocks.allocate_for_any_stream(max(size, 1), self._device)

    def _allocate(self, size: int) -> int:
        # Segments, on which Numba's IPC handles and address ranges work.
        attempt = functools.partial(
            _blocks.allocate_for_any_stream, max(size, 1), self._device, _native.POOL_LEGACY
        )
        try:
            return _blocks.as_trial(attempt)
        except OutOfMemoryError:
            self._quarantine.release()
        return attempt()

    def get_memory_info(self) -> Any:
        free, total = memory_info(self._device)
        return cuda.MemoryInfo(free=free + stat("free_bytes", self._device), total=total)

    def reset(self) -> None:
        super().reset()
        self._quarantine.release()
        _blocks.drop_idle_stream(self._device)
        empty_cache(self._device)

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        with super().defer_cleanup(), self._quarantine.hold():
            yield
