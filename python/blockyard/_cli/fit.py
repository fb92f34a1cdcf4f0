"""blockyard fit: finds the smallest limit under which a file's calls all succeed."""

from collections.abc import Sequence

import blockyard
from blockyard._cli import _trace_file
from blockyard._cli._terminal import red
from blockyard._cli._trace_file import BACKINGS, OUT_OF_MEMORY_STATUS, Json, TraceFile

_EPILOG = f"""\
It tries both backings, on the simulated device, unless told otherwise.
The exit code is {OUT_OF_MEMORY_STATUS} if no limit is enough."""


def main(arguments: list[str]) -> int:
    parser = _trace_file.new_parser("fit", epilog=_EPILOG, takes_limit=False)
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)
    file = TraceFile(options, default_driver="simulated")
    driver = blockyard.get_option("driver")
    backing = options.backing or ("pages" if blockyard.get_option("spill") else None)
    backings = [backing] if backing else BACKINGS
    devices = [device | _fit(file, device, backings) for device in file.devices]

    if options.json:
        _trace_file.print_json(
            {"format": file.format, "driver": driver, "notes": file.notes, "devices": devices}
        )
    else:
        file.print_heading("Fitted", driver)
        for device in devices:
            _print(device)
    fits = all(any(device["limit_bytes"].values()) for device in devices)
    return 0 if fits else OUT_OF_MEMORY_STATUS


def _fit(file: TraceFile, device: Json, backings: Sequence[str]) -> Json:
    limits = {}
    for backing in backings:
        blockyard.configure(backing=backing)
        result = file.run("fit", device, f"Fitting {backing} to")
        limits[backing] = result["limit_bytes"]
    return {"limit_bytes": limits, "pytorch_reserved_bytes": result["pytorch_reserved_bytes"]}


def _print(device: Json) -> None:
    limits = device["limit_bytes"]
    sizes = {f"Smallest limit, with {backing}": limit for backing, limit in limits.items()}
    sizes["Peak reserved, as recorded"] = device["recorded_peak_reserved_bytes"]
    for mode, reserved in device["pytorch_reserved_bytes"].items():
        sizes[f"PyTorch's {mode} would reserve"] = reserved
    _trace_file.print_device(device, _trace_file.size_rows(device["peak_requested_bytes"], sizes))
    for backing, limit in limits.items():
        if limit is None:
            print(red(f"  With {backing}, the whole device is too small."))
    if found := [(limit, backing) for backing, limit in limits.items() if limit]:
        limit, backing = min(found)
        options = f"backing:{backing},limit:{limit // 2**20}MiB"
        if spill := blockyard.get_option("spill"):
            options += f",spill:{spill}"
        print(f"  It completed with BLOCKYARD_CONF={options}")
