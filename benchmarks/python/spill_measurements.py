"""What a worker process measures for spill.py. Import it only after choosing the allocator."""

import time

import blockyard
import measurements
import torch
import workloads
from measurements import Json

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

    def time_turns(self, count: int) -> Json:
        """A first long step, and then turns of a long step and a short one."""
        torch.cuda.empty_cache()
        for _ in range(2):
            self.time_step(_SHORT)
        blockyard.reset_peaks(0)
        first = self.time_step(_LONG)
        self.time_step(_SHORT)
        turns = [(self.time_step(_LONG), self.time_step(_SHORT)) for _ in range(count)]
        long, short = map(list, zip(*turns, strict=True))
        return {"first_seconds": first, "long_seconds": long, "short_seconds": short} | _peaks()


def steps(needs: list[float], count: int, spill_bytes: int) -> Json:
    """Times a job whose long steps need each of `needs` times the limit."""
    trainer = _Trainer()
    _configure(None, 0)
    trainer.time_turns(1)  # Loads the kernels.
    found = {"no limit": trainer.time_turns(count)}
    _configure(None, spill_bytes)
    found["spill on, no limit"] = trainer.time_turns(count)
    for need in needs:
        _configure(int(found["no limit"]["peak_allocated_bytes"] / need), spill_bytes)
        found[str(need)] = trainer.time_turns(count)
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
