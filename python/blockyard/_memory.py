"""Looks inside the process-wide allocator.

A device of None is this thread's current one. A pool is named by its "id" in snapshot(), and None
stands for the whole device.
"""

import contextlib
import json
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Literal

from blockyard import _native
from blockyard._arguments import as_device, as_size
from blockyard._errors import InvalidArgumentError

_DUMP_FORMATS = ("text", "json", "prometheus")


def driver_name() -> str:
    """One of "cuda", "hip" and "simulated"."""
    name = c_char_p()
    _native.call("driver_name", name)
    return _native.decode(name.value)


def device_count() -> int:
    """How many devices the driver has."""
    count = c_int()
    _native.call("device_count", count)
    return count.value


def memory_info(device: int | None = None) -> tuple[int, int]:
    """The free and total bytes as the driver sees them, so cached memory is not free."""
    free, total = c_size_t(), c_size_t()
    _native.call("memory_info", as_device(device), free, total)
    return free.value, total.value


def stat(name: str, device: int | None = None, *, pool: int | None = None) -> int:
    """One stat, named as in torch.cuda.memory_stats, such as "reserved_bytes.all.peak"."""
    value = c_uint64()
    _call_for(device, pool, "allocator_stat", "pool_stat", _native.encode(name), value)
    return value.value


def stats(device: int | None = None, *, pool: int | None = None) -> dict[str, int]:
    """Every stat, all taken at one instant."""
    found: dict[str, int] = {}

    def visit(_: object, name: bytes, value: int) -> None:
        found[name.decode()] = value

    _call_for(device, pool, "visit_stats", "pool_visit_stats", _native.StatVisitor(visit), None)
    return found


def reset_peaks(device: int | None = None) -> None:
    """Lowers each peak to the current value."""
    _native.call("reset_peaks", as_device(device))


def reset_totals(device: int | None = None) -> None:
    """Zeroes the running totals and the counts of events."""
    _native.call("reset_totals", as_device(device))


def empty_cache(device: int | None = None, *, pool: int | None = None) -> None:
    """Returns unused memory to the driver. May wait for the device."""
    _call_for(device, pool, "allocator_empty_cache", "pool_empty_cache")


def unspill(device: int | None = None) -> int:
    """Moves spilled blocks back to the device, at the same addresses, as far as there is room.

    Returns how many of their bytes are still in host memory. Call it between steps, while no
    thread queues work on the device.
    """
    _native.call("unspill", as_device(device))
    return stat("spilled_live_bytes", device)


def dump(format: Literal["text", "json", "prometheus"] = "text") -> str:
    """The stats and a snapshot of every device in use, as a table, JSON or Prometheus text."""
    if format not in _DUMP_FORMATS:
        raise InvalidArgumentError(f"format {format!r} is none of {', '.join(_DUMP_FORMATS)}")
    text = c_void_p()
    _native.call("dump", _DUMP_FORMATS.index(format), text)
    return _native.take_text(text)


def snapshot() -> dict[str, Any]:
    """The JSON dump, parsed."""
    parsed: dict[str, Any] = json.loads(dump("json"))
    return parsed


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Counts this thread's allocations towards `name`. Scopes nest; the innermost one counts."""
    _native.call("scope_push", _native.encode(name))
    try:
        yield
    finally:
        _native.call("scope_pop")


def _call_for(
    device: int | None, pool: int | None, for_device: str, for_pool: str, *arguments: object
) -> None:
    if pool is None:
        _native.call(for_device, as_device(device), *arguments)
    else:
        _native.call(for_pool, as_device(device), as_size("pool", pool), *arguments)
