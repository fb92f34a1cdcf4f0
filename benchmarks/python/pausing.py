"""Measures pausing and resuming under blockyard and torch_memory_saver. See docs/pausing.md."""

import argparse
import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MIB, GIB = 2**20, 2**30
OURS, PEER = "blockyard", "torch_memory_saver"
# The tools under which each job of pausing_jobs.py runs.
TOOLS = {
    "copy": ("pytorch",),
    "discard": (OURS, PEER),
    "loop": ("pytorch", OURS, PEER),
    "keep": (OURS, PEER),
}


def _start(tool: str, job: str) -> subprocess.Popen[str]:
    command = [sys.executable, str(Path(__file__).with_name("pausing_jobs.py")), tool, job]
    with contextlib.ExitStack() as stack:
        if tool == PEER:
            stack.enter_context(importlib.import_module(PEER).configure_subprocess())
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def measure(jobs: list[str], output: Path | None) -> Json:
    """All processes start together and then take turns. One that fails is left out."""
    for variable in ("BLOCKYARD_ENABLE", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(variable, None)
    results: Json = {job: {} for job in jobs}
    turns = [(tool, job) for job in jobs for tool in TOOLS[job]]
    workers = {turn: _start(*turn) for turn in sorted(turns, key=lambda turn: turn[0] == PEER)}
    for worker in workers.values():
        if worker.stdout and (line := worker.stdout.readline()):
            results["device"] = json.loads(line)
    for tool, job in turns:
        if lines := workers[tool, job].communicate("go\n")[0].splitlines():
            results[job][tool] = json.loads(lines[-1])
        if output:
            output.write_text(json.dumps(results, indent=1) + "\n")
    return results


def _rows(results: Json) -> Iterator[tuple[str, Callable[[str, bool], str]]]:
    """Each row's title, and its cell for a tool that does or does not retain its backups."""

    def repeated(tool: str, retains: bool, step: str) -> float:
        found = results["keep"][tool]
        if tool == OURS or retains:
            seconds = statistics.median(found[step][1 if tool == OURS else 2 :])
        else:
            seconds = found[step][1 if step == "pause" else 0]
        return float(seconds / found["bytes"])

    def rate(step: str, direction: str) -> Callable[[str, bool], str]:
        def cell(tool: str, retains: bool) -> str:
            plain, each = results["copy"]["pytorch"], repeated(tool, retains, step)
            share = statistics.median(plain[direction]) / plain["bytes"] / each
            return f"{each * GIB * 1e3:.2f} ({share:.0%})"

        return cell

    def first(tool: str, _: bool) -> str:
        found = results["keep"][tool]
        return f"{found['pause'][0] / found['bytes'] * GIB * 1e3:.0f}"

    def discard(cycles: slice) -> Callable[[str, bool], str]:
        def cell(tool: str, _: bool) -> str:
            found = results["discard"][tool]
            both = [p + r for p, r in zip(found["pause"], found["resume"], strict=True)]
            return f"{statistics.median(both[cycles]) / found['bytes'] * GIB * 1e3:.2f}"

        return cell

    def held(tool: str, _: bool) -> str:
        return f"{max(results['keep'][tool]['held']) / MIB:.0f}"

    def outputs(tool: str, _: bool) -> str:
        is_same = results["loop"][tool]["digest"] == results["loop"]["pytorch"]["digest"]
        return "identical" if is_same else "DIFFERENT"

    def peak(key: str) -> Callable[[str, bool], str]:
        def cell(tool: str, _: bool) -> str:
            # PyTorch goes on counting the memory that torch_memory_saver has paused.
            if key == "reserved_bytes" and tool == PEER:
                return "-"
            sides = results["loop"]["pytorch"]
            live = max(sides["generating_live_bytes"], sides["training_live_bytes"])
            return f"{results['loop'][tool][key] / live:.3f}"

        return cell

    yield "Device memory still held while paused, MiB", held
    yield "A repeated pause, ms a GiB (share of a plain copy's rate)", rate("pause", "out")
    yield "A repeated resume, likewise", rate("resume", "in")
    yield "The first pause, ms a GiB", first
    yield "The first pause and resume that discard, ms a GiB", discard(slice(1))
    yield "Later ones", discard(slice(1, None))
    yield "The loop's outputs, beside PyTorch's with no pausing", outputs
    yield "Its peak reserved, over the larger side's live peak", peak("reserved_bytes")
    yield "The same by the driver's figure, with kernels and graphs", peak("used_bytes")


def table(results: Json) -> str:
    lines = [f"| {results.get('device')} | {OURS} | {PEER} | with retained backups |"]
    lines.append("| --- | --- | --- | --- |")
    for title, cell in _rows(results):
        cells = []
        for tool, retains in ((OURS, True), (PEER, False), (PEER, True)):
            try:
                cells.append(cell(tool, retains))
            except KeyError:
                cells.append("not measured")
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(TOOLS), default=list(TOOLS))
    parser.add_argument("--output", type=Path, help="a file for every figure, as JSON")
    options = parser.parse_args()
    results = measure(options.jobs, options.output)
    print(table(results))
    return int(any(len(results[job]) < len(TOOLS[job]) for job in options.jobs))


if __name__ == "__main__":
    sys.exit(main())
