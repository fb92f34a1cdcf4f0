"""Compares blockyard with PyTorch's and CuPy's own allocators on a GPU with 80 GB or more.

Needs blockyard, torch, torchvision, transformers, peft, torch_geometric and cupy installed.
Results go to a JSON file as they arrive, and to a table at the end.
"""

import argparse
import json
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import tables
from worker import ALLOCATORS, Json, OutOfTimeError, Worker, set_up

_T = TypeVar("_T")

# The steps in one pass over each job.
STEPS = {
    "gpt2_train": 20,
    "llama_lora": 16,
    "resnet50_train": 10,
    "llama_generate": 6,
    "moe_train": 12,
    "gnn_train": 60,
    "fsdp_train": 10,
    "bert_serve": 160,
    tables.READ_BACK: 160,
}

# The sizes among which to search: sequence lengths, graph nodes and batch sizes.
SEARCHES = {
    "gpt2_train": range(16, 1024, 16),
    "moe_train": range(16, 1024, 16),
    "gnn_train": range(3000, 192_000, 3000),
    "bert_serve": range(24, 1536, 24),
}
TIGHT_JOBS = ("gpt2_train", "llama_lora", "moe_train", "gnn_train")
SEARCH_STEPS = 50
LOOP_ROUNDS = 9
SPREAD_RUNS = 5
# How much these reserve depends on how far the GPU lags, so they never share it.
SEVERAL_STREAMS = ("fsdp_train", "bert_serve", tables.READ_BACK)
PARTS = ("results", "tiny", "jobs", "generate", "tight", "cupy", "pipeline", "search")


def in_parallel(function: Callable[[_T], Any], items: Iterable[_T], most: int = 32) -> list[Any]:
    with ThreadPoolExecutor(most) as pool:
        return list(pool.map(function, items))


def largest(sizes: range, trial: Callable[[int], Json]) -> Json:
    """Bisects for the largest size that survives; 0 if none does."""
    low, high = -1, len(sizes)
    while high - low > 1:
        middle = (low + high) // 2
        result = trial(sizes[middle])
        if "error" in result:
            return result
        low, high = (middle, high) if result["survived"] else (low, middle)
    return {"largest": sizes[low] if low >= 0 else 0, "is_top_of_range": high == len(sizes)}


def farthest(first: Json, runs: list[Json]) -> Json:
    return max(runs, key=lambda run: math.inf if "error" in run else tables.distance(first, run))


def rotated(allocators: Sequence[str], turn: int) -> list[str]:
    first = turn % len(allocators)
    return [*allocators[first:], *allocators[:first]]


def merge(total: Json, more: Json) -> None:
    """Gathers samples, and keeps the highest of each figure and the first error."""
    for key, value in more.items():
        if isinstance(value, list):
            total[key] = total.get(key, []) + value
        elif isinstance(value, str):
            total.setdefault(key, value)
        else:
            total[key] = max(total[key], value) if key in total else value


class Benchmark:
    """Each part is a method. Only those that time nothing share the GPU between workers."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._lock = threading.Lock()
        self._start = time.monotonic()
        self.found: Json = {}
        self._are_used = False
        deadline = self._start + options.deadline
        self._workers = {name: Worker(name, options.timeout, deadline) for name in ALLOCATORS}

    def _call(self, allocator: str, name: str, *arguments: object) -> Json:
        self._are_used |= name != "setting"
        result = self._workers[allocator].call(name, *arguments)
        if "traceback" in result:
            print(allocator, name, *arguments, result["traceback"], file=sys.stderr, flush=True)
        return result

    def stop(self) -> None:
        in_parallel(Worker.stop, self._workers.values())
        self._are_used = False

    def renew(self, allocators: Sequence[str] = ALLOCATORS) -> None:
        """New processes, so that nothing of an earlier job counts against the next."""
        if self._are_used:
            self.stop()
        in_parallel(lambda allocator: self._call(allocator, "setting"), allocators)

    def _record(self, result: Json, *path: str) -> None:
        with self._lock:
            parent = self.found
            for key in path[:-1]:
                parent = parent.setdefault(key, {})
            parent[path[-1]] = result
            partial = self._options.output.with_suffix(".partial")
            partial.write_text(json.dumps(self.found, indent=1) + "\n")
            partial.replace(self._options.output)
        elapsed = time.monotonic() - self._start
        print(f"{elapsed:4.0f} s", *path, *tables.errors(result), file=sys.stderr, flush=True)

    def note_deadline(self, part: str) -> None:
        self._record({"error": f"reached during `{part}`"}, "deadline")

    def wait_until_ready(self) -> None:
        for setting in in_parallel(lambda allocator: self._call(allocator, "setting"), ALLOCATORS):
            if "error" in setting:
                sys.exit(f"A worker could not start: {setting['error']}")
        self._record(setting | {"search_limit_gib": self._options.limit}, "setting")

    def results(self) -> None:
        """The first half of each job, with deterministic algorithms."""
        for job in self._options.jobs:
            if job != tables.READ_BACK:
                self._compare_outputs(job)

    def _compare_outputs(self, job: str) -> None:
        def measure(allocator: str) -> Json:
            return self._call(allocator, "outputs", job, STEPS[job] // 2)

        found = dict(zip(ALLOCATORS, in_parallel(measure, ALLOCATORS), strict=True))
        for allocator, result in found.items():
            if "OutOfMemoryError" in result.get("error", ""):  # Crowded out, so now alone.
                found[allocator] = measure(allocator)
            self._record(found[allocator], "results", job, allocator)
        if not any(tables.errors(found)) and not tables.same(found["blockyard"], found["default"]):
            reruns = [measure("default") for _ in range(SPREAD_RUNS)]
            self._record(farthest(found["default"], reruns), "results", job, "default_again")

    def jobs(self) -> None:
        for job in self._options.jobs:
            self._time_job("jobs", job, ALLOCATORS, limit=None)

    def tight(self) -> None:
        """Under a limit so near the peak request that PyTorch must wait and unmap."""
        for job in self._options.tight_jobs:
            unlimited = self.found.get("jobs", {}).get(job, {}).get("expandable")
            if unlimited is None:
                self.renew(["expandable"])
                unlimited = self._call("expandable", "first_pass", job, STEPS[job], None)
            if "error" in unlimited:
                self._record(unlimited, "tight", job)
                continue
            limit = int(self._options.tightness * unlimited["peak_requested_bytes"])
            self._time_job("tight", job, tables.TIGHT_ALLOCATORS, limit)

    def _time_job(self, part: str, job: str, allocators: Sequence[str], limit: int | None) -> None:
        """In each round new processes make a first pass, and then take turns at timed ones."""
        found: Json = {allocator: {"step_seconds": []} for allocator in allocators}
        passes = 0 if job == tables.READ_BACK and limit is None else self._options.passes

        def measure(allocator: str, name: str, *arguments: object) -> None:
            if not found[allocator].keys() & {"error", "out_of_memory"}:
                merge(found[allocator], self._call(allocator, name, *arguments, STEPS[job], limit))

        for round_number in range(self._options.rounds if passes else 1):
            self.renew(allocators)
            together = 1 if job in SEVERAL_STREAMS else len(allocators)
            in_parallel(lambda name: measure(name, "first_pass", job), allocators, together)
            for turn in range(passes):
                for allocator in rotated(allocators, round_number + turn):
                    measure(allocator, "timed_pass")
            self._record(found if limit is None else found | {"limit_bytes": limit}, part, job)

    def generate(self) -> None:
        """A process's first long generation, in which the allocator has seen no size before."""
        found: Json = {allocator: {} for allocator in ALLOCATORS}
        for round_number in range(self._options.generations):
            self.renew()
            in_parallel(
                lambda name: merge(found[name], self._call(name, "load_generation_kernels")),
                ALLOCATORS,
            )
            for allocator in rotated(ALLOCATORS, round_number):
                result = self._call(allocator, "first_generation", self._options.tokens)
                merge(found[allocator], result)
            self._record(found, "generate")

    def tiny(self) -> None:
        rounds = [
            {allocator: self._call(allocator, "tiny_operations") for allocator in ALLOCATORS}
            for _ in range(LOOP_ROUNDS)
        ]
        errors = [result for each in rounds for result in each.values() if "error" in result]
        if errors:
            self._record(errors[0], "tiny")
        else:
            self._record({a: [each[a]["seconds"] for each in rounds] for a in ALLOCATORS}, "tiny")

    def cupy(self) -> None:
        self._record(self._call("blockyard", "cupy_loop", LOOP_ROUNDS), "cupy")

    def pipeline(self) -> None:
        for allocator in ("blockyard", "default"):
            result = self._call(allocator, "pipeline", allocator == "blockyard")
            self._record(result, "pipeline", allocator)

    def search(self) -> None:
        for job in SEARCHES:
            if job in self._options.jobs:
                self.renew()
                in_parallel(self._search_one, [(job, allocator) for allocator in ALLOCATORS])

    def _search_one(self, task: tuple[str, str]) -> None:
        job, allocator = task
        limit = int(self._options.limit * 2**30)
        result = largest(
            SEARCHES[job],
            lambda size: self._call(allocator, "survives", job, size, SEARCH_STEPS, limit),
        )
        self._record(result, "search", job, allocator)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--jobs", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--rounds", type=int, default=3, help="new processes for each job")
    parser.add_argument("--passes", type=int, default=1, help="timed passes in each of those")
    parser.add_argument("--generations", type=int, default=3, help="rounds of `generate`")
    parser.add_argument("--tokens", type=int, default=500, help="new tokens in a generation")
    parser.add_argument("--tight-jobs", nargs="+", choices=STEPS, default=TIGHT_JOBS)
    parser.add_argument("--tightness", type=float, default=1.03, help="limit / peak request")
    parser.add_argument("--limit", type=float, default=7, help="GiB for each search")
    parser.add_argument("--timeout", type=float, default=90, help="seconds for one measurement")
    parser.add_argument("--deadline", type=float, default=math.inf, help="seconds for the run")
    parser.add_argument("--output", type=Path, default=Path("python-benchmarks.json"))
    parser.add_argument("--show", type=Path, metavar="JSON", help="only print earlier results")
    options = parser.parse_args()
    if min(options.rounds, options.passes, options.generations, options.tokens) < 1:
        parser.error("--rounds, --passes, --generations and --tokens must be at least 1")
    if options.show:
        print(tables.render(json.loads(options.show.read_text())))
        return 0

    options.output.parent.mkdir(parents=True, exist_ok=True)
    set_up()
    benchmark = Benchmark(options)
    part = "start"
    try:
        benchmark.wait_until_ready()
        for part in options.parts:
            benchmark.renew()
            getattr(benchmark, part)()
    except OutOfTimeError:
        benchmark.note_deadline(part)
    print(tables.render(benchmark.found), flush=True)
    benchmark.stop()
    return 1 if any(tables.errors(benchmark.found)) else 0


if __name__ == "__main__":
    sys.exit(main())
