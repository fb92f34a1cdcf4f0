"""Sets blockyard beside PyTorch's two allocators, for replay, fit and report."""

from collections.abc import Sequence
from dataclasses import dataclass

import blockyard
from blockyard._cli._terminal import bold, counted, size
from blockyard._cli._trace_file import Json, TraceFile, recorded_failure

PYTORCH = {"default": "PyTorch's default", "expandable": "PyTorch's expandable segments"}

# Less than this share is no difference worth a claim.
_NOTABLE = 0.01


@dataclass(frozen=True)
class Row:
    """One allocator's figures. None means that it runs out of memory."""

    title: str
    reserved: int | None
    limit: int | None


def measure(file: TraceFile, device: Json, backings: Sequence[str]) -> Json:
    """The figures of every allocator, with no regard to the option `limit`."""
    blockyard.configure(limit="none")
    found: Json = {"reserved_bytes": {}, "limit_bytes": {}, "failing_limit_bytes": {}}
    for backing in backings:
        blockyard.configure(backing=backing)
        result = file.run("fit", device, f"Fitting {backing} to")
        for key, by_backing in found.items():
            by_backing[backing] = result[key]
    found |= file.run("model", device, "Modelling PyTorch on")
    return found | {"blockyard_helps": _helps(device | found)}


def beside_replay(file: TraceFile, device: Json, replay: Json) -> Json:
    """All that is known of a device. The reserved bytes are those under the replay's limit."""
    backing = replay["backing"]
    reserved = None if replay["out_of_memory"] else replay["peak_reserved_bytes"]
    found = measure(file, device, [backing])
    return device | found | replay | {"reserved_bytes": {backing: reserved}}


def best_limit(device: Json) -> tuple[int, str] | None:
    """blockyard's smallest limit, and the backing that has it."""
    limits = device["limit_bytes"].items()
    return min(((limit, backing) for backing, limit in limits if limit), default=None)


def rows(device: Json) -> list[Row]:
    ours = [
        Row(f"blockyard, on {backing}", reserved, device["limit_bytes"][backing])
        for backing, reserved in device["reserved_bytes"].items()
    ]
    return ours + [
        Row(
            f"{name} (estimate)",
            device["pytorch_reserved_bytes"][mode],
            device["pytorch_limit_bytes"][mode],
        )
        for mode, name in PYTORCH.items()
    ]


def cell(count: int | None, device: Json) -> tuple[str, str]:
    """A size, and its ratio to the peak request."""
    requested = device["peak_requested_bytes"]
    if count is None:
        return "out of memory", ""
    return size(count), f"{count / requested:.3f}x" if requested else ""


def verdict(device: Json) -> str:
    """Whether blockyard helps, judged by the smallest limits."""
    if device["coverage"] == "moment":
        return "The file shows one moment of the job, which is too little to compare allocators."
    best = best_limit(device)
    if best is None:
        return ""
    ours, theirs = best[0], device["pytorch_limit_bytes"]
    spilling = ", by spilling" if blockyard.get_option("spill") else ""
    is_whole = device["coverage"] == "whole" and not device["recorded_out_of_memory"]
    job = "this job" if is_whole else "this part of the job"
    if mode := _rival(device):
        how = f"by more than {_NOTABLE:.0%}" if ours < theirs[mode] else "to fit"
        sentence = (
            f"blockyard would not help {job} {how}: it needs {size(ours)}, "
            f"against an estimated {size(theirs[mode])} with {PYTORCH[mode]}."
        )
        if mode == "expandable":
            sentence += " PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True turns those on."
        return sentence
    savings = [
        f"{size(theirs[mode] - ours)} less than {name}"
        for mode, name in PYTORCH.items()
        if theirs[mode] is not None
    ]
    if not savings:
        return ""
    return f"For {job}, blockyard needs an estimated {', and '.join(savings)}{spilling}."


def warnings(device: Json) -> list[str]:
    return [
        f"On {backing}, a larger limit is not always enough: the replay runs out of memory "
        f"under {limit // 2**20}MiB."
        for backing, limit in device["failing_limit_bytes"].items()
        if limit is not None
    ]


def describe(device: Json) -> str:
    """Such as "30,838 calls on 3 streams, in 10 steps"."""
    text = f"{counted(device['rows'], 'call')} on {counted(device['streams'], 'stream')}"
    return f"{text}, in {counted(device['steps'], 'step')}" if device["steps"] else text


def print_device(device: Json) -> None:
    print("\n" + bold(f"Device {device['device']}") + f": {describe(device)}")
    if failure := recorded_failure(device):
        print(f"  {failure}")
    sizes = {
        "Peak requested": device["peak_requested_bytes"],
        "Peak spilled to the host": device.get("peak_spilled_bytes") or None,
        "Peak reserved, as recorded": device["recorded_peak_reserved_bytes"],
    }
    for title, count in sizes.items():
        if count is not None:
            print(f"  {title:<41}{size(count):>13}")
    print(f"\n  {'':<41}{'Peak reserved':>13}{'Smallest limit':>24}")
    for row in rows(device):
        cells = (cell(count, device) for count in (row.reserved, row.limit))
        text = "  ".join(f"{amount:>13} {ratio:<8}" for amount, ratio in cells)
        print(f"  {row.title:<41}{text}".rstrip())
    print()
    for sentence in filter(None, [verdict(device), *warnings(device)]):
        print(f"  {sentence}")


def _rival(device: Json) -> str | None:
    """The first of PyTorch's allocators that needs no more than blockyard does."""
    best = best_limit(device)
    for mode, limit in device["pytorch_limit_bytes"].items():
        if limit is not None and (best is None or best[0] >= (1 - _NOTABLE) * limit):
            return str(mode)
    return None


def _helps(device: Json) -> bool | None:
    if device["coverage"] == "moment" or best_limit(device) is None:
        return None
    return _rival(device) is None
