"""Measures the `spill` option on a GPU with 80 GB or more, and a host with 64 GB to spare.

It needs what run.py does. Results go to a JSON file as they arrive, and to tables at the end.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import tables
from run import STEPS, in_parallel, largest
from worker import Json, Worker, set_up

GIB = 2**30
SPILL_BYTES = 8 * GIB
JOBS = [job for job in STEPS if job != tables.READ_BACK]
MOST_STEPS = 8
JOBS_NEED = 1.25
NEEDS = [1.02, 1.1, 1.25, 1.5]
TURNS = 9
SEARCH_BYTES = 7 * GIB
LENGTHS = range(512, 2560, 32)


class Benchmark:
    """Each part is a method. Only `steps` and `idle` time anything, so the others share the GPU."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    def _worker(self, allocator: str = "blockyard") -> Worker:
        return Worker(allocator, self._timeout, math.inf)

    def jobs(self) -> Json:
        def measure(job: str) -> Json:
            worker, count = self._worker(), min(STEPS[job] // 2, MOST_STEPS)
            found = {"no limit": worker.call("spill_measurements.outputs", job, count, None, 0)}
            if "error" not in found["no limit"]:
                limit = int(found["no limit"]["peak_allocated_bytes"] / JOBS_NEED)
                arguments = job, count, limit, SPILL_BYTES
                found["spilling"] = worker.call("spill_measurements.outputs", *arguments)
            worker.stop()
            return found

        return dict(zip(JOBS, in_parallel(measure, JOBS), strict=True))

    def search(self) -> Json:
        def search(case: tuple[str, int]) -> Json:
            worker, arguments = self._worker(case[0]), (SEARCH_BYTES, case[1])
            found = largest(
                LENGTHS, lambda size: worker.call("spill_measurements.survives", size, *arguments)
            )
            worker.stop()
            return found

        cases = {
            "spilling": ("blockyard", SEARCH_BYTES),
            "blockyard": ("blockyard", 0),
            "expandable": ("expandable", 0),
        }
        return dict(zip(cases, in_parallel(search, cases.values()), strict=True))

    def steps(self) -> Json:
        worker = self._worker()
        found = worker.call("spill_measurements.steps", NEEDS, TURNS, SPILL_BYTES)
        worker.stop()
        return found

    def idle(self) -> Json:
        worker = self._worker()
        found: Json = {"on": [], "off": []}
        for name, spill in [("on", SPILL_BYTES), ("off", 0)] * 9:
            result = worker.call("spill_measurements.tiny_operations", spill)
            if "error" in result:
                return result
            found[name].append(result["seconds"])
        worker.stop()
        return found


def _jobs(found: Json) -> Iterator[tables.Row]:
    yield f"Under peak / {JOBS_NEED}", "outputs", "GiB: peak", "reserved", "spilled"
    for job, results in found.items():
        whole, short = results["no limit"], results["spilling"]
        sizes = (
            whole["peak_allocated_bytes"],
            *(short[f"peak_{k}_bytes"] for k in ("reserved", "spilled")),
        )
        verdict = "identical" if tables.same(whole, short) else "DIFFERENT"
        yield job, verdict, *(f"{size / GIB:.2f}" for size in sizes)


def _search(found: Json) -> Iterator[tables.Row]:
    yield f"In {SEARCH_BYTES // GIB} GiB", *found
    yield "Longest sequence", *(str(result["largest"]) for result in found.values())


def _steps(found: Json) -> Iterator[tables.Row]:
    yield "Need / limit", "long step, ms", "ratio", "first, ms", "next short step", "MiB spilled"
    long, short = (statistics.median(found["no limit"][f"{k}_seconds"]) for k in ("long", "short"))
    for need, result in found.items():
        yield (
            need,
            tables.timing(result["long_seconds"], 1e-3),
            f"{statistics.median(result['long_seconds']) / long:.2f}",
            f"{statistics.median(result['first_seconds']) * 1e3:.0f}",
            f"{statistics.median(result['short_seconds']) / short:.3f}",
            str(result["peak_spilled_bytes"] >> 20),
        )


def _idle(found: Json) -> Iterator[tables.Row]:
    yield "Nothing spilled", *(f"option {name}" for name in found)
    yield "Tiny operation, µs", *(tables.timing(samples, 1e-6) for samples in found.values())


PARTS = {"steps": _steps, "idle": _idle, "jobs": _jobs, "search": _search}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one measurement")
    parser.add_argument("--output", type=Path, default=Path("spill-benchmarks.json"))
    options = parser.parse_args()
    set_up()
    benchmark = Benchmark(options.timeout)
    found: Json = {}
    for part in options.parts:
        found[part] = getattr(benchmark, part)()
        options.output.write_text(json.dumps(found, indent=1) + "\n")
        failures = [f"FAILED {error}" for error in tables.errors(found[part], part)]
        print(
            "\n".join(failures) or tables.markdown(list(PARTS[part](found[part]))), "\n", flush=True
        )
    return 1 if any(tables.errors(found)) else 0


if __name__ == "__main__":
    sys.exit(main())
