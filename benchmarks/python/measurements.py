"""What a worker process measures. Import it only after choosing the allocator."""

import gc
import hashlib
import itertools
import random
import time
from collections.abc import Callable
from typing import Any

import torch
import workloads

Json = dict[str, Any]

_PEAKS = ("reserved", "requested")
_PROMPT = (64, 64)  # Sequences, and tokens in each.

_running: list[workloads.Steps] = []  # The job that first_pass has started.


def prepare(allocator: str) -> Json:
    """Makes the first use of the GPU, and checks which allocator served it."""
    # cuDNN's attention compiles a plan for each new shape, which would swamp the step times.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.ones(8, 8, device="cuda").square().sum().item()
    found = torch.cuda.get_allocator_backend()
    if found == "native":
        found = "expandable" if torch.cuda.memory_snapshot()[0]["is_expandable"] else "default"
    if found != allocator:
        raise RuntimeError(f"the allocator is {found}, not {allocator}")
    return {"device": torch.cuda.get_device_name(), "torch": str(torch.__version__)}


def clean_up() -> None:
    """Leaves nothing of one measurement to the next."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    torch.use_deterministic_algorithms(False)
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()


def _start(job: str, *size: int) -> workloads.Steps:
    workloads.seed()
    steps: workloads.Steps = getattr(workloads, job)(*size)
    return steps


def _take(steps: workloads.Steps, count: int) -> float:
    """Runs the same `count` shapes at each call, and returns the seconds taken."""
    random.seed(0)
    return _take_next(steps, count)


def _take_next(steps: workloads.Steps, count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in itertools.islice(steps, count):
        pass
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _deterministic_steps(job: str, count: int) -> list[torch.Tensor]:
    """Strict first: with warn_only, attention keeps its non-deterministic backward pass."""
    try:
        torch.use_deterministic_algorithms(True)
        return list(itertools.islice(_start(job), count))
    except RuntimeError as error:
        if "deterministic" not in str(error):
            raise
    clean_up()
    torch.use_deterministic_algorithms(True, warn_only=True)
    return list(itertools.islice(_start(job), count))


def outputs(job: str, count: int) -> Json:
    found = _deterministic_steps(job, count)
    torch.cuda.synchronize()
    exact = [output.cpu().double().nan_to_num(0, 0, 0) for output in found]
    return {
        "digest": hashlib.sha256(b"".join(e.numpy().tobytes() for e in exact)).hexdigest(),
        "sums": [float(e.sum()) for e in exact],
        "finite_steps": sum(bool(output.isfinite().all()) for output in found),
    }


def _peaks() -> Json:
    stats = torch.cuda.memory_stats()
    return {f"peak_{kind}_bytes": stats[f"{kind}_bytes.all.peak"] for kind in _PEAKS}


def _set_limit(limit_bytes: int) -> None:
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])


def _check_device_was_not_full(limit_bytes: int | None, error: Exception) -> None:
    """Memory that is short on the device, not under the limit, would make a comparison unfair."""
    room = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    if limit_bytes is None or room < limit_bytes:
        raise error


def first_pass(job: str, count: int, limit_bytes: int | None) -> Json:
    """Starts a job, which must be this process's first, and gives the peaks of one pass."""
    at_start = {"reserved_at_start_bytes": torch.cuda.memory_reserved()}
    if limit_bytes is not None:
        _set_limit(limit_bytes)
    try:
        _running.append(_start(job))
        _take(_running[0], count)
    except torch.OutOfMemoryError as error:
        _check_device_was_not_full(limit_bytes, error)
        return {"out_of_memory": True}
    return _peaks() | at_start


def timed_pass(count: int, limit_bytes: int | None) -> Json:
    """A further pass of that job, over the same shapes."""
    retries = torch.cuda.memory_stats()["num_alloc_retries"]
    try:
        seconds = _take(_running[0], count)
    except torch.OutOfMemoryError as error:
        _check_device_was_not_full(limit_bytes, error)
        return {"out_of_memory": True}
    retries = torch.cuda.memory_stats()["num_alloc_retries"] - retries
    return {"step_seconds": [seconds / count], "retries": retries}


def timed_turn(count: int, starts_pass: bool) -> Json:
    """The next `count` steps of such a pass."""
    take = _take if starts_pass else _take_next
    return {"step_seconds": [take(_running[0], count) / count]}


def load_generation_kernels() -> Json:
    """A small model does it, so that the allocator learns next to nothing."""
    workloads.generate(workloads.llama(1).bfloat16().eval(), workloads.tokens(*_PROMPT), 4)
    return {}


def first_generation(new_tokens: int) -> Json:
    workloads.seed()
    # Made in its final type, as a loaded model is, so that no conversion leaves a cache behind.
    torch.set_default_dtype(torch.bfloat16)
    model, prompt = workloads.llama(16).eval(), workloads.tokens(*_PROMPT)
    torch.set_default_dtype(torch.float32)
    torch.cuda.synchronize()
    start = time.perf_counter()
    workloads.generate(model, prompt, new_tokens)
    torch.cuda.synchronize()
    return _peaks() | {"step_seconds": [(time.perf_counter() - start) / new_tokens]}


def survives(job: str, size: int, count: int, limit_bytes: int) -> Json:
    _set_limit(limit_bytes)
    try:
        _take(_start(job, size), count)
    except torch.OutOfMemoryError as error:
        _check_device_was_not_full(limit_bytes, error)
        return {"survived": False}
    return {"survived": True}


def _seconds_per_call(call: Callable[[], object], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def tiny_operations() -> Json:
    """Each of the four operations allocates its result."""
    a, b = torch.ones(2, 64, device="cuda")
    _seconds_per_call(lambda: ((a + b) * a - b).relu(), 100)
    return {"seconds": _seconds_per_call(lambda: ((a + b) * a - b).relu(), 2500) / 4}


def cupy_loop(rounds: int) -> Json:
    """Small CuPy allocations, from CuPy's pool and from blockyard by turns in one process."""
    import blockyard.cupy
    import cupy

    blockyard.cupy.install()
    allocators = {"blockyard": cupy.cuda.get_allocator(), "cupy": cupy.cuda.MemoryPool().malloc}
    sizes = [64, 1000, 16, 20_000, 300, 4096, 128, 50_000]
    times: Json = {name: [] for name in allocators}
    for _, name in itertools.product(range(rounds), allocators):
        with cupy.cuda.using_allocator(allocators[name]):
            seconds = _seconds_per_call(lambda: [cupy.empty(n, "f") for n in sizes], 2500)
        times[name].append(seconds / len(sizes))
    return times


def pipeline(shared: bool) -> Json:
    """PyTorch and CuPy by turns, each filling and checking 60% of the device."""
    import blockyard.cupy
    import cupy

    if shared:
        blockyard.cupy.install()
    fillers = [
        lambda size, value: torch.full((size,), value, dtype=torch.float32, device="cuda"),
        lambda size, value: cupy.full(size, value, "float32"),
    ]
    elements = int(0.6 * torch.cuda.mem_get_info()[1]) // 4
    pieces = [13, 29, 17, 41, 23, 37]
    result: Json = {"phases": len(pieces), "completed": 0, "correct": True}
    try:
        for phase, count in enumerate(pieces):
            values = range(100 * phase, 100 * phase + count)
            arrays = [fillers[phase % 2](elements // count, value) for value in values]
            found = [(float(array.min()), float(array.max())) for array in arrays]
            result["correct"] &= found == [(value, value) for value in values]
            result["completed"] += 1
            del arrays
    except (torch.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError) as error:
        result["stopped_by"] = type(error).__name__
    cupy.get_default_memory_pool().free_all_blocks()
    if shared:
        for kind in ("reserved", "requested"):
            result[f"peak_{kind}_bytes"] = blockyard.stat(f"{kind}_bytes.all.peak", 0)
    return result
