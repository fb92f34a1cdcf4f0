"""What a worker process measures for spill.py. Import it only after choosing the allocator."""

import time

import blockyard
import measurements
import torch
import workloads
from measurements import Json
from run import merge

_LONG, _SHORT = 2048, 512  # Tokens in a sequence.


def _configure(limit_bytes: int | None, spill_bytes: int) -> None:
    blockyard.set_limit(limit_bytes, 0)
    blockyard.configure(spill=spill_bytes)


def _peaks() -> Json:
    kinds = ("allocated", "reserved", "spilled")
    return {f"peak_{kind}_bytes": blockyard.stat(f"{kind}_bytes.all.peak", 0) for kind in kinds}


def outputs(job: str, count: int, limit_bytes: int | None, spill_bytes: int) -> Json:
    _configure(limit_bytes, spill_bytes)
    return measurements.outputs(job, count) | _peaks()


class _Trainer:
    def __init__(self) -> None:
        workloads.seed()
        self._length = _SHORT
        self._steps = workloads.small_llama_train(lambda: self._length)

    def time_step(self, length: int) -> float:
        self._length = length
        torch.cuda.synchronize()
        start = time.perf_counter()
        next(self._steps)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def time_turn(self) -> Json:
        """A first long step, and then a later one and the short step after it."""
        torch.cuda.empty_cache()
        for _ in range(2):
            self.time_step(_SHORT)
        blockyard.reset_peaks(0)
        first = self.time_step(_LONG)
        self.time_step(_SHORT)
        long, short = self.time_step(_LONG), self.time_step(_SHORT)
        times = {"first_seconds": [first], "long_seconds": [long], "short_seconds": [short]}
        return times | _peaks()


def steps(needs: list[float], turns: int, spill_bytes: int) -> Json:
    """Times a job whose long steps need each of `needs` times the limit.

    The cases take turns, because a short step is bound by the host, whose speed drifts.
    """
    trainer = _Trainer()
    _configure(None, 0)
    peak = trainer.time_turn()["peak_allocated_bytes"]  # This also loads the kernels.
    cases = {"no limit": (None, 0), "spill on, no limit": (None, spill_bytes)}
    limited = {str(need): (int(peak / need), spill_bytes) for need in needs}
    found: Json = {}
    for name, setting in [*cases.items(), *limited.items()] * turns:
        _configure(*setting)
        merge(found.setdefault(name, {}), trainer.time_turn())
    return found


def tiny_operations(spill_bytes: int) -> Json:
    _configure(None, spill_bytes)
    return measurements.tiny_operations()


def survives(length: int, limit_bytes: int, spill_bytes: int) -> Json:
    if spill_bytes:
        blockyard.configure(spill=spill_bytes)
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    trainer = _Trainer()
    try:
        # The short step makes the optimizer's state.
        for each in (128, length):
            trainer.time_step(each)
    except torch.OutOfMemoryError:
        return {"survived": False}
    return {"survived": True}
