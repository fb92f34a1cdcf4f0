"""The fallback that needs no compiler: PyTorch's pluggable allocator."""

import ctypes
from typing import Any

from blockyard import _native
from blockyard._errors import Error
from blockyard._options import prefer_handover_to_all_streams

LOST = (
    "torch.cuda's memory stats, snapshots and history, the profiler's memory view, "
    "set_per_process_memory_fraction, torch.OutOfMemoryError (a RuntimeError comes instead), "
    "cudnn.benchmark, from_pretrained(device_map=...), MemPool, shared graph pools, some uses of "
    "torch.compile, sending tensors to other processes, NCCL buffer registration, pinned memory, "
    "pages, and all allocator settings"
)


def install(torch: Any) -> None:
    prefer_handover_to_all_streams()
    memory = torch.cuda.memory
    allocator = memory.CUDAPluggableAllocator(
        str(_native.library_path()), _symbol("malloc"), _symbol("free")
    )
    allocator.allocator().set_record_stream_fn(_address("record_stream"))
    allocator.allocator().set_reset_fn(_address("empty_cache"))
    try:
        memory.change_current_allocator(allocator)
    except RuntimeError as error:
        raise Error(f"blockyard cannot be installed now: {error}") from error


def _symbol(name: str) -> str:
    return f"blockyard_internal_torch_{name}"


def _address(name: str) -> int | None:
    return ctypes.cast(_native.library()[_symbol(name)], ctypes.c_void_p).value
