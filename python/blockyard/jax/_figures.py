"""Adds what only blockyard knows to JAX's memory stats, and to its out-of-memory errors."""

import functools
import importlib
from typing import Any

from blockyard import _glue, _native
from blockyard._accounts import Account
from blockyard._memory import memory_info, stats

# By the devices that blockyard serves. JAX keeps one object for each.
_accounts: dict[Any, Account] = {}


def complete(client: Any, accounts: list[Account]) -> None:
    _accounts.clear()
    for device in client.local_devices():
        _accounts[device] = accounts[device.local_hardware_id]
        _wrap_stats(device.__class__)
    _wrap_errors(importlib.import_module("jax.errors").JaxRuntimeError)


@functools.cache
def _wrap_stats(device_type: Any) -> None:
    """XLA counts its own arrays truly, but not the pool or the limit."""
    original = device_type.memory_stats

    def memory_stats(self: Any) -> Any:
        found, account = original(self), _accounts.get(self)
        return found if account is None else {**found, **_pool_stats(account, found)}

    memory_stats.__doc__ = original.__doc__
    device_type.memory_stats = memory_stats


def _pool_stats(account: Account, jaxs: dict[str, int]) -> dict[str, int]:
    ours = stats(account.device)
    limits = [memory_info(account.device)[1], account.cap_bytes]
    if ours["has_limit"]:
        limits.append(ours["limit_bytes"])
    cached = ours["free_bytes"] + ours["pending_bytes.all.current"]
    return {
        "bytes_limit": min(limits),
        "pool_bytes": jaxs["bytes_in_use"] + cached,
        "peak_pool_bytes": ours["reserved_bytes.all.peak"],
        "largest_free_block_bytes": ours["largest_free_bytes"],
    }


@functools.cache
def _wrap_errors(error_type: Any) -> None:
    original = error_type.__init__

    def add_report(self: Any, *args: Any, **kwargs: Any) -> None:
        if args and "RESOURCE_EXHAUSTED" in str(args[0]):
            report = _native.decode(_glue.function("JaxTakeReport")())
            args = (f"{args[0]}\nblockyard: {report}", *args[1:]) if report else args
        original(self, *args, **kwargs)

    error_type.__init__ = add_report
