"""Turns the benchmark's results, complete or not, into Markdown tables."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from worker import ALLOCATORS, Json

READ_BACK = "bert_serve_read_back"  # Reported, but not one of the eight jobs.
TIGHT_ALLOCATORS = ("blockyard", "expandable")

Row = Sequence[str]


def errors(found: Json, path: str = "") -> Iterator[str]:
    if "error" in found:
        yield f"{path.strip()}: {found['error']}"
    for key, value in found.items():
        if isinstance(value, dict):
            yield from errors(value, f"{path} {key}")


def _complete(found: Json, runs: Sequence[str] = ALLOCATORS) -> Json:
    return {
        job: results
        for job, results in found.items()
        if all(run in results for run in runs) and not any(errors(results))
    }


def timing(samples: list[float], unit: float) -> str:
    """The median, and half the range."""
    median = statistics.median(samples)
    return f"{median / unit:.2f} ± {(max(samples) - min(samples)) / 2 / median:.1%}"


def _ratio(ours: list[float], theirs: list[float]) -> str:
    return f"{statistics.median(ours) / statistics.median(theirs):.3f}"


def same(ours: Json, default: Json) -> bool:
    return all(ours[key] == default[key] for key in ("digest", "finite_steps"))


def distance(one: Json, other: Json) -> float:
    return float(max(abs(a - b) for a, b in zip(one["sums"], other["sums"], strict=True)))


def compare(ours: Json, default: Json, again: Json | None) -> str:
    if same(ours, default):
        return "identical"
    gap = distance(default, ours)
    if again is None:
        return f"differs by {gap:.3g}; the default's own spread is unknown"
    spread = distance(default, again)
    verdict = "within" if gap <= spread > 0 else "BEYOND"
    return f"differs by {gap:.3g}, {verdict} the default's own {spread:.3g}"


def _results(found: Json) -> Iterator[Row]:
    yield "Results", "against the default allocator", "finite steps"
    runs = ("blockyard", "default")
    for job, results in _complete(found, runs).items():
        finite = f"{results['default']['finite_steps']} of {len(results['default']['sums'])}"
        again = results.get("default_again")
        yield job, compare(results["blockyard"], results["default"], again), finite


def _memory(found: Json) -> Iterator[Row]:
    yield "Peak reserved, GiB", *ALLOCATORS, "requested", "blockyard / expandable"
    ratios = []
    for job, results in _complete(found).items():
        peaks = {name: results[name]["peak_reserved_bytes"] for name in ALLOCATORS}
        sizes = [*peaks.values(), results["blockyard"]["peak_requested_bytes"]]
        ratio = peaks["blockyard"] / peaks["expandable"]
        ratios += [ratio] if job != READ_BACK else []
        yield job, *(f"{size / 2**30:.2f}" for size in sizes), f"{ratio:.3f}"
    if ratios:
        mean = statistics.geometric_mean(ratios)
        yield f"geometric mean of {len(ratios)} jobs", "", "", "", "", f"{mean:.3f}"


def _time(found: Json) -> Iterator[Row]:
    yield "Steady step, ms", *ALLOCATORS, "blockyard / default"
    for job, results in _complete(found).items():
        times = [results[name]["step_seconds"] for name in ALLOCATORS]
        if all(times):
            yield job, *(timing(samples, 1e-3) for samples in times), _ratio(*times[:2])


def _generation(found: Json) -> Iterator[Row]:
    yield "First generation", *ALLOCATORS, "blockyard / default", "blockyard / expandable"
    if not any(errors(found)):
        times = [found[name]["step_seconds"] for name in ALLOCATORS]
        ratios = (_ratio(times[0], theirs) for theirs in times[1:])
        yield "ms a token", *(timing(samples, 1e-3) for samples in times), *ratios
        peaks = [found[name]["peak_reserved_bytes"] for name in ALLOCATORS]
        ratios = (_ratio(peaks[:1], [theirs]) for theirs in peaks[1:])
        yield "Peak reserved, GiB", *(f"{peak / 2**30:.3f}" for peak in peaks), *ratios


def _tight(found: Json) -> Iterator[Row]:
    yield "Step under a limit, ms", "GiB", *TIGHT_ALLOCATORS, "ratio", "retries a pass"
    for job, results in _complete(found, TIGHT_ALLOCATORS).items():
        runs = [results[name] for name in TIGHT_ALLOCATORS]
        times: list[list[float]] = [
            [] if "out_of_memory" in run else run["step_seconds"] for run in runs
        ]
        yield (
            job,
            f"{results['limit_bytes'] / 2**30:.2f}",
            *(
                "out of memory" if "out_of_memory" in run else timing(samples, 1e-3)
                for run, samples in zip(runs, times, strict=True)
            ),
            _ratio(*times) if all(times) else "",
            " and ".join(str(run.get("retries", "-")) for run in runs),
        )


def _loop(title: str) -> Callable[[Json], Iterator[Row]]:
    def rows(found: Json) -> Iterator[Row]:
        if "error" not in found:
            yield title, *found, " / ".join(list(found)[:2])
            times = list(found.values())
            yield "µs each", *(timing(samples, 1e-6) for samples in times), _ratio(*times[:2])

    return rows


def _pipeline(found: Json) -> Iterator[Row]:
    yield "PyTorch and CuPy by turns", "phases", "values", "peak reserved / requested"
    for allocator, result in _complete(found, ()).items():
        stop = f", then {result['stopped_by']}" if "stopped_by" in result else ""
        requested = result.get("peak_requested_bytes")
        yield (
            allocator,
            f"{result['completed']} of {result['phases']}{stop}",
            "right" if result["correct"] else "WRONG",
            f"{result['peak_reserved_bytes'] / requested:.3f}" if requested else "",
        )


def _search(found: Json) -> Iterator[Row]:
    yield "Largest size under the limit", *ALLOCATORS
    for job, results in _complete(found).items():
        cells = (results[name] for name in ALLOCATORS)
        yield job, *(f"{cell['largest']}{' or more' * cell['is_top_of_range']}" for cell in cells)


_TABLES = [
    ("results", _results),
    ("jobs", _memory),
    ("jobs", _time),
    ("generate", _generation),
    ("tight", _tight),
    ("tiny", _loop("Tiny tensor operations")),
    ("cupy", _loop("Small CuPy allocations")),
    ("pipeline", _pipeline),
    ("search", _search),
]


def markdown(rows: list[Row]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def render(found: Json) -> str:
    setting = "{device}, PyTorch {torch}. Searches run under {search_limit_gib:g} GiB."
    setting += " Times are medians ± half the range."
    blocks = [setting.format(**found["setting"])] if "setting" in found else []
    for part, rows in _TABLES:
        if part in found and len(table := list(rows(found[part]))) > 1:
            blocks.append(markdown(table))
    return "\n\n".join([*blocks, *(f"FAILED {error}" for error in errors(found))])
