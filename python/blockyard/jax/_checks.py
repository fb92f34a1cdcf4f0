"""What must be true of JAX for blockyard to serve it. Each check raises Error with the cause."""

import ctypes
import importlib
import importlib.util
import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blockyard import _libraries
from blockyard._errors import Error

OLDEST = (0, 8)
ALLOCATOR_VARIABLE = "XLA_PYTHON_CLIENT_ALLOCATOR"
CLIENT_MODULE = "jaxlib.xla_client"
# XLA allocates and frees this many bytes as it starts each device.
TRIAL_VARIABLE = "TF_CUDA_MALLOC_ASYNC_SUPPORTED_PREALLOC"

_BRIDGE_MODULE = "jax._src.xla_bridge"
_UNIFIED_VARIABLE = "TF_FORCE_UNIFIED_MEMORY"
# The plug-in's own text must have all that api/plugins/jax.cc and _client.py rely on.
_NAMES = (
    "dlsym",
    "cuMemAllocFromPoolAsync",
    "cuMemFreeAsync",
    "cuStreamDestroy_v2",
    TRIAL_VARIABLE,
)
_MEMORY_POOLS_SUPPORTED = 115  # A CUdevice_attribute.


def plug_in_files() -> list[Path]:
    package = importlib.util.find_spec("jax_plugins")
    folders = package.submodule_search_locations if package else None
    pattern = "xla_cuda*/xla_cuda_plugin.so"
    return sorted(
        {path.resolve() for folder in folders or () for path in Path(folder).glob(pattern)}
    )


def check_installation(jax: Any) -> None:
    files = plug_in_files()
    if not files:
        raise _libraries.missing("jax", f"{jax.__version__} has no plug-in for CUDA")
    if tuple(map(int, re.findall(r"\d+", jax.__version__)[:2])) < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise Error(f"JAX {jax.__version__} is too old: blockyard needs {oldest} or later")
    for module, name in (CLIENT_MODULE, "make_c_api_client"), (_BRIDGE_MODULE, "_backends"):
        if not (
            importlib.util.find_spec(module) and hasattr(importlib.import_module(module), name)
        ):
            raise Error(f"JAX {jax.__version__} is not as expected: it has no {module}.{name}")
    for path in files:
        if missing := _missing_names(path):
            raise Error(f"JAX's plug-in {path} is not as expected: it does not use {missing[0]}")


def _missing_names(path: Path) -> list[str]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            return [name for name in _NAMES if text.find(name.encode() + b"\0") < 0]
    except (OSError, ValueError) as error:
        raise Error(f"cannot read JAX's plug-in {path}: {error}") from error


def check_not_started() -> None:
    if importlib.import_module(_BRIDGE_MODULE)._backends:
        raise Error(
            "blockyard cannot be installed now: JAX has already started its back end. Call "
            "install() before the first array or jax.devices(), or use `blockyard run`."
        )


def check_choices(options: Mapping[str, Any]) -> None:
    """`options` are those that JAX would make its client with."""
    allocator = str(options.get("allocator", "default")).lower()
    if allocator != "default":
        raise Error(f"the program has chosen JAX's allocator {allocator!r} ({ALLOCATOR_VARIABLE})")
    if os.environ.get(_UNIFIED_VARIABLE, "").lower() in ("1", "true"):
        raise Error(f"the program has chosen unified memory ({_UNIFIED_VARIABLE})")
    if options.get("use_tfrt_gpu_client"):
        raise Error("the program has chosen the TFRT client, which has its own allocator")


def check_devices() -> None:
    """XLA aborts if it is told to use pools on a device that has none. This starts no context."""
    cuda, count, supported = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        raise Error("the CUDA driver does not start")
    for device in range(count.value):
        failed = cuda.cuDeviceGetAttribute(ctypes.byref(supported), _MEMORY_POOLS_SUPPORTED, device)
        if failed or not supported.value:
            raise Error(f"device {device} has no stream-ordered allocation, which JAX would need")
