"""Measures what `blockyard run --summary` adds to a step, on a GPU with 80 GB or more.

It needs what run.py does. In each round two new processes, one with the summary and one without,
warm up and then take short turns at the same steps. A host's speed drifts, so each turn with the
summary is compared with the one next to it in time. A process can also be slow for its whole
life, so the error is that of the rounds, not of the turns.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

import tables
from run import STEPS, in_parallel, merge, rotated
from worker import Json, Worker, set_up

# Nothing but operations on 64 numbers, which is the worst case.
TINY = "tiny_operations"
JOBS = [TINY, *(job for job in STEPS if job != tables.READ_BACK)]
SETTINGS = {"off": "summary:false", "on": "summary:true"}
# A turn then lasts about 200 ms, in which the summary's thread wakes several times.
TURNS_IN_A_PASS = 5


def measure_round(job: str, number: int, options: argparse.Namespace) -> Json:
    workers = {
        name: Worker("blockyard", options.timeout, math.inf, setting)
        for name, setting in SETTINGS.items()
    }
    found: Json = {name: {} for name in SETTINGS}
    try:
        for warmed in in_parallel(lambda worker: _warm_up(worker, job), workers.values()):
            if "error" in warmed:
                return dict(warmed)
        for turn in range(options.turns):
            for name in rotated(list(SETTINGS), number + turn):
                result = _take_turn(workers[name], job, turn)
                if "error" in result:
                    return result
                merge(found[name], result)
    finally:
        in_parallel(Worker.stop, workers.values())
    return found


def _warm_up(worker: Worker, job: str) -> Json:
    return worker.call(TINY) if job == TINY else worker.call("first_pass", job, STEPS[job], None)


def _take_turn(worker: Worker, job: str, turn: int) -> Json:
    if job != TINY:
        starts_pass = turn % TURNS_IN_A_PASS == 0
        return worker.call("timed_turn", STEPS[job] // TURNS_IN_A_PASS, starts_pass)
    result = worker.call(TINY)
    return result if "error" in result else {"step_seconds": [result["seconds"]]}


def _ratio(found: Json) -> float:
    pairs = zip(found["off"]["step_seconds"], found["on"]["step_seconds"], strict=True)
    return float(statistics.median(on / off for off, on in pairs))


def _row(job: str, rounds: list[Json]) -> tables.Row:
    step = statistics.median(statistics.mean(found["off"]["step_seconds"]) for found in rounds)
    ratios = [_ratio(found) for found in rounds]
    error = statistics.stdev(ratios) / math.sqrt(len(ratios))
    return job, f"{step * 1e6:.2f}", f"{statistics.mean(ratios) - 1:+.2%}", f"{error:.2%}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--rounds", type=int, default=8, help="pairs of processes for each job")
    parser.add_argument("--turns", type=int, default=15, help="timed turns of each process")
    parser.add_argument("--timeout", type=float, default=90, help="seconds for one measurement")
    parser.add_argument("--json", type=Path, help="a file for the time of every turn")
    options = parser.parse_args()
    if options.rounds < 2 or options.turns < 1:
        parser.error("--rounds must be at least 2, and --turns at least 1")
    set_up()
    rows: list[tables.Row] = [("job", "µs a step without it", "time added", "standard error")]
    results: dict[str, list[Json]] = {}
    failures = []
    for job in options.jobs:
        rounds = results[job] = []
        for number in range(options.rounds):
            rounds.append(measure_round(job, number, options))
            if options.json:
                options.json.write_text(json.dumps(results))
            if errors := list(tables.errors(rounds[-1], job)):
                failures += errors
                break
        else:
            rows.append(_row(job, rounds))
            print(*rows[-1], file=sys.stderr, flush=True)
    print(tables.markdown(rows), *(f"FAILED {failure}" for failure in failures), sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
