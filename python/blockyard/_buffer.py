"""Device memory that array libraries can use without a copy."""

import math
from collections.abc import Iterable
from ctypes import c_int64
from typing import Any, NamedTuple

from blockyard import _blocks, _glue, _native
from blockyard._arguments import StreamLike, as_device, as_size, as_stream
from blockyard._errors import InvalidArgumentError
from blockyard._memory import driver_name


class _Type(NamedTuple):
    dlpack_code: int
    numpy_kind: str
    size: int


_TYPES = {
    "bool": _Type(6, "b", 1),
    **{f"int{8 * size}": _Type(0, "i", size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": _Type(1, "u", size) for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": _Type(2, "f", size) for size in (2, 4, 8)},
    "bfloat16": _Type(4, "V", 2),
    **{f"complex{8 * size}": _Type(5, "c", size) for size in (8, 16)},
}

# DLPack's device types. Not every consumer knows those for pinned memory.
_CPU = 1
_DEVICE_TYPES = {"cuda": 2, "hip": 10}
_NO_ORDERING = -1  # As a DLPack consumer's stream.


def _type_name(dtype: object) -> str:
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    if name not in _TYPES:
        raise InvalidArgumentError(f"dtype {dtype!r} is none of {', '.join(_TYPES)}")
    return name


class Buffer:
    """An uninitialised row-major array, offered through DLPack and `__cuda_array_interface__`.

    The memory is freed when the buffer and every array made from it are gone.

    With no `stream`, any stream may use it: handing it to a library and freeing it each wait for
    the device. A `stream` (0 is the default one) promises that all work on the buffer runs there
    or on streams passed to `record_stream`, and then freeing it waits for nothing.

    With the device `blockyard.HOST` it is pinned host memory, which DLPack offers as the CPU's.
    The device that it waits for is then the one that was current when it was made.
    """

    def __init__(
        self,
        shape: int | Iterable[int],
        dtype: object = "uint8",
        *,
        device: int | None = None,
        stream: StreamLike = None,
    ) -> None:
        extents = shape if isinstance(shape, Iterable) else [shape]
        self._shape = tuple(as_size("extent", extent) for extent in extents)
        self._dtype = _type_name(dtype)
        if math.prod(filter(None, self._shape)) * _TYPES[self._dtype].size >= 2**63:
            raise InvalidArgumentError(f"shape {self._shape} is too large")
        self._device = as_device(device)
        self._is_pinned = self._device == _native.HOST
        self._gpu = as_device(None) if self._is_pinned else self._device
        self._stream_owner = stream
        self._stream = None if stream is None else as_stream(stream)
        own = _glue.function("Own")
        self._ptr = _blocks.collect_and_retry(self._allocate)
        self._owner = own(self._ptr, self._gpu, stream is None)
        if self._is_pinned and stream is not None:
            self.record_stream(stream)  # A pinned block has no stream of its own.

    def _allocate(self) -> int:
        if self._is_pinned:
            return _blocks.allocate_pinned(self.nbytes)
        if self._stream is None:
            return _blocks.allocate_for_any_stream(self.nbytes, self._device)
        return _blocks.allocate(self.nbytes, self._device, self._stream)

    @property
    def ptr(self) -> int:
        """The address, which is 0 for an empty buffer."""
        return self._ptr

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * _TYPES[self._dtype].size

    @property
    def device(self) -> int:
        return self._device

    def record_stream(self, stream: StreamLike) -> None:
        """Says that `stream` uses the buffer too."""
        _native.call("allocator_record_stream", self._ptr, as_stream(stream))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._stream is None:
            _native.call("device_synchronize", self._gpu)
        element = _TYPES[self._dtype]
        return {
            "version": 3,
            "data": (self._ptr, False),
            "shape": self._shape,
            "strides": None,
            "typestr": f"{'<' if element.size > 1 else '|'}{element.numpy_kind}{element.size}",
            # The protocol calls the default stream 1.
            "stream": 1 if self._stream == 0 else self._stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        driver = driver_name()
        if self._is_pinned or driver == "simulated":
            return _CPU, 0
        return _DEVICE_TYPES[driver], self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a blockyard.Buffer is exported only in place, never as a copy")
        if stream != _NO_ORDERING:
            self._hand_to(as_stream(stream))
        element = _TYPES[self._dtype]
        return _glue.function("Export")(
            self._owner,
            max_version is not None and max_version[0] >= 1,
            *device,
            element.dlpack_code,
            8 * element.size,
            len(self._shape),
            (c_int64 * len(self._shape))(*self._shape),
        )

    def _hand_to(self, consumer: int) -> None:
        if self._stream is None:
            _native.call("device_synchronize", self._gpu)
        elif self._is_pinned:
            _native.call("allocator_stream_synchronize", self._stream, self._gpu)
        elif consumer != self._stream:
            _native.call("allocator_stream_synchronize", self._stream, self._device)
            self.record_stream(consumer)

    def __repr__(self) -> str:
        place = "in pinned host memory" if self._is_pinned else f"on device {self._device}"
        return f"<blockyard.Buffer {self._dtype}{list(self._shape)} {place}>"
