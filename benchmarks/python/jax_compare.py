"""Compares blockyard with JAX's own allocators, on a GPU with 80 GB or more.

Needs blockyard, jax, equinox, optax and torch installed. Each job is compiled once beforehand, so
every allocator runs the same kernels. Autotuning takes minutes, and is off unless XLA_FLAGS is set.
"""

import argparse
import ctypes
import importlib
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from worker import Json

JOBS = ("transformer", "convolution", "decoding")
VARIABLES = {
    "blockyard": {},
    "default": {},
    "no preallocation": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    "cuda_async": {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
    },
}
# Those in one group take turns. The default leaves room for only one other.
GROUPS = (("default", "blockyard"), ("no preallocation", "cuda_async"))
WARM_PASSES = 2
QUICK_COMPILATION = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
_POOL_RESERVED_HIGH = 6  # A CUmemPool_attribute.


def _start_jax(allocator: str, cache: str) -> Any:
    os.environ.update(VARIABLES[allocator])
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
    jax = importlib.import_module("jax")
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if allocator == "blockyard":
        warnings.filterwarnings("error", "blockyard is off")
        importlib.import_module("blockyard.jax").install()
    return jax


def _peak_of_cudas_pool() -> int:
    cuda, pool, peak = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    cuda.cuDeviceGetDefaultMemPool(ctypes.byref(pool), 0)
    cuda.cuMemPoolGetAttribute(pool, _POOL_RESERVED_HIGH, ctypes.byref(peak))
    return peak.value


def _run_job(leader: Connection, allocator: str, cache: str, job: str) -> None:
    """Makes a pass whenever it is told to, and at the end reports on them all."""
    device = _start_jax(allocator, cache).devices()[0]
    one_pass = getattr(importlib.import_module("jax_jobs"), job)()
    values = [one_pass() for _ in range(WARM_PASSES)]
    leader.send(None)
    while leader.recv():
        start = time.perf_counter()
        values.append(one_pass())
        leader.send(time.perf_counter() - start)
    stats = device.memory_stats()
    reserved = _peak_of_cudas_pool() if allocator == "cuda_async" else stats["peak_pool_bytes"]
    leader.send({"values": values, "in_use": stats["peak_bytes_in_use"], "reserved": reserved})


def _run_by_turns(leader: Connection, cache: str) -> None:
    """JAX and PyTorch by turns, each filling and checking 60% of the device."""
    blockyard, torch = importlib.import_module("blockyard"), importlib.import_module("torch")
    importlib.import_module("blockyard.torch").install(strict=True)
    jax = _start_jax("blockyard", cache)
    fillers = [
        lambda size, value: jax.numpy.full(size, value, "float32"),
        lambda size, value: torch.full((size,), value, dtype=torch.float32, device="cuda"),
    ]
    elements, correct = int(0.6 * blockyard.memory_info(0)[1]) // 4, True
    for phase, count in enumerate([29, 13, 17, 41]):
        arrays = [fillers[phase % 2](elements // count, value) for value in range(count)]
        found = [(float(array.min()), float(array.max())) for array in arrays]
        correct &= found == [(value, value) for value in range(count)]
        del arrays
    peaks = {
        kind: blockyard.stat(f"{kind}_bytes.all.peak", 0) for kind in ("reserved", "requested")
    }
    leader.send({"gpu": torch.cuda.get_device_name(), "correct": correct, **peaks})


class _Worker:
    def __init__(self, target: Callable[..., None], *arguments: str) -> None:
        context = multiprocessing.get_context("forkserver")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=target, args=(theirs, *arguments), daemon=True)
        self._process.start()
        theirs.close()

    def receive(self) -> Any:
        return self._connection.recv()

    def ask(self, go_on: bool) -> Any:
        self._connection.send(go_on)
        return self.receive()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def _compile_all(cache: str) -> None:
    workers = [_Worker(_run_job, "blockyard", cache, job) for job in JOBS]
    for worker in workers:
        worker.receive()
        worker.stop()


def _compare(group: tuple[str, ...], job: str, passes: int, cache: str) -> Json:
    workers = {allocator: _Worker(_run_job, allocator, cache, job) for allocator in group}
    for worker in workers.values():
        worker.receive()
    seconds: dict[str, list[float]] = {allocator: [] for allocator in group}
    for _ in range(passes):
        for allocator, worker in workers.items():
            seconds[allocator].append(worker.ask(True))
    results = {name: {**w.ask(False), "seconds": seconds[name]} for name, w in workers.items()}
    for worker in workers.values():
        worker.stop()
    return results


def _print_job(job: str, results: Json) -> None:
    default = results["default"]
    for allocator in VARIABLES:
        found = results[allocator]
        low, median, high = statistics.quantiles(found["seconds"], n=4)
        cells = [
            f"{found['reserved'] / 2**20:,.0f}",
            f"{found['reserved'] / found['in_use']:.3f}",
            f"{1000 * median:.1f} ± {500 * (high - low):.1f}",
            f"{median / statistics.median(default['seconds']):.3f}",
            "identical" if found["values"] == default["values"] else "differ",
        ]
        print(f"| {job} | {allocator} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=7, help="timed, for each job and allocator")
    parser.add_argument("--cache", help="a folder that keeps the compiled jobs for the next run")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("XLA_PYTHON_CLIENT_")]:
        del os.environ[name]
    multiprocessing.set_forkserver_preload(["equinox", "optax"])

    print(
        "| Job | Allocator | Peak reserved, MiB | Over in use | ms a pass | vs default | Results |"
    )
    print("| --- " * 7 + "|")
    results: Json = {job: {} for job in JOBS}

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or folder
        _compile_all(cache)
        for job in JOBS:
            for group in GROUPS:
                results[job] |= _compare(group, job, options.passes, cache)
            save()
            _print_job(job, results[job])
        worker = _Worker(_run_by_turns, cache)
        results["by turns"] = worker.receive()
        worker.stop()
    save()
    print(f"\nJAX and PyTorch by turns: {results['by turns']}")


if __name__ == "__main__":
    main()
