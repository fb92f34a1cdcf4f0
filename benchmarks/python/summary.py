"""Measures what `blockyard run --summary` adds to a step, on a GPU with 80 GB or more.

It needs what run.py does. In each round two new processes, one with the summary and one without,
warm up and then take turns at timed passes. A host's speed drifts, so each pass with the summary
is compared with the one next to it in time.
"""

import argparse
import math
import statistics
import sys

import tables
from run import STEPS, in_parallel, merge, rotated
from worker import Json, Worker, set_up

# Nothing but operations on 64 numbers, which is the worst case.
TINY = "tiny_operations"
JOBS = [TINY, *(job for job in STEPS if job != tables.READ_BACK)]
SETTINGS = {"off": "summary:false", "on": "summary:true"}


def measure(job: str, options: argparse.Namespace) -> Json:
    found: Json = {name: {} for name in SETTINGS}
    for round_number in range(options.rounds):
        workers = {
            name: Worker("blockyard", options.timeout, math.inf, setting)
            for name, setting in SETTINGS.items()
        }
        for warmed in in_parallel(lambda worker: _warm_up(worker, job), workers.values()):
            if "error" in warmed:
                return dict(warmed)
        for turn in range(options.passes):
            for name in rotated(list(SETTINGS), round_number + turn):
                merge(found[name], _timed_pass(workers[name], job))
        in_parallel(Worker.stop, workers.values())
    return found


def _warm_up(worker: Worker, job: str) -> Json:
    return worker.call(TINY) if job == TINY else worker.call("first_pass", job, STEPS[job], None)


def _timed_pass(worker: Worker, job: str) -> Json:
    if job != TINY:
        return worker.call("timed_pass", STEPS[job], None)
    result = worker.call(TINY)
    return result if "error" in result else {"step_seconds": [result["seconds"]]}


def _row(job: str, off: list[float], on: list[float]) -> tables.Row:
    ratios = [with_it / without for without, with_it in zip(off, on, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    times = (f"{statistics.median(seconds) * 1e6:.2f}" for seconds in (off, on))
    return job, *times, f"{middle:.4f}", f"{low:.4f} to {high:.4f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--rounds", type=int, default=3, help="new processes for each job")
    parser.add_argument("--passes", type=int, default=5, help="timed passes in each of those")
    parser.add_argument("--timeout", type=float, default=90, help="seconds for one measurement")
    options = parser.parse_args()
    if options.rounds < 1 or options.passes < 2:
        parser.error("--rounds must be at least 1, and --passes at least 2")
    set_up()
    rows: list[tables.Row] = [("µs a step", "without the summary", "with it", "ratio", "quartiles")]
    failures = []
    for job in options.jobs:
        found = measure(job, options)
        if errors := list(tables.errors(found, job)):
            failures += errors
            continue
        rows.append(_row(job, *(found[name]["step_seconds"] for name in SETTINGS)))
        print(*rows[-1], file=sys.stderr, flush=True)
    print(tables.markdown(rows), *(f"FAILED {failure}" for failure in failures), sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
