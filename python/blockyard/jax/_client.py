"""Starts JAX's CUDA client with its allocations redirected to blockyard."""

import contextlib
import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from blockyard import _glue, _native
from blockyard._accounts import Account
from blockyard._errors import Error
from blockyard._memory import device_count, memory_info
from blockyard.jax import _checks

_UNIT_BYTES = 256  # JAX's own allocator counts in these.


def start(make: Callable[[Any], Any], options: Mapping[str, Any]) -> tuple[Any, list[Account]]:
    """Gives the client, and each device's account. If it raises, nothing is redirected."""
    _checks.check_devices()
    accounts = _accounts()
    redirect = _glue.function("JaxRedirect")
    if sum(redirect(os.fsencode(path)) for path in _checks.plug_in_files()) == 0:
        raise Error("JAX has loaded no CUDA plug-in whose driver calls can be redirected")
    _serve(accounts)
    try:
        client = _make_and_confirm(make, options)
        _set_up_devices(client, accounts, options.get("memory_fraction"))
    except BaseException:
        _serve([])
        raise
    return client, accounts


@functools.cache
def _accounts() -> list[Account]:
    return [Account("jax", i, _native.POOL_DEFAULT, _UNIT_BYTES) for i in range(device_count())]


def _serve(accounts: list[Account]) -> None:
    addresses = (ctypes.c_void_p * len(accounts))(*map(ctypes.addressof, accounts))
    _glue.function("JaxServe")(addresses, len(accounts))


def _make_and_confirm(make: Callable[[Any], Any], options: Mapping[str, Any]) -> Any:
    ours = {**options, "allocator": "cuda_async", "preallocate": False}
    ours.pop("memory_fraction_policy", None)  # It is about JAX's own allocator.
    frees = _glue.function("JaxFrees")
    before = frees()
    with _variable(_checks.TRIAL_VARIABLE, str(_UNIT_BYTES)):
        client = make(ours)
    if frees() - before < len(client.local_devices()):
        del client  # Or the traceback would keep it beside the next one.
        raise Error("a trial allocation did not come back through blockyard")
    return client


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _set_up_devices(client: Any, accounts: list[Account], fraction: float | None) -> None:
    devices = [device.local_hardware_id for device in client.local_devices()]
    # XLA enables peer access between all of them, in ways that do not reach pages.
    for device, peer in itertools.permutations(devices, 2):
        _native.check(_glue.function("OpenPeer")(device, peer))
    for device in devices:
        cap = None if fraction is None else int(float(fraction) * memory_info(device)[1])
        accounts[device].set_cap(cap)
    if client.device_count() > 1:
        # Before 2.29, NCCL takes one page for a whole buffer when it registers one in a graph.
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
