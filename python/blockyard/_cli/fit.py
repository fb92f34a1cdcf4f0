"""blockyard fit: finds the smallest limit under which a file's calls all succeed."""

import blockyard
from blockyard._cli import _comparison, _trace_file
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
    devices = [device | _comparison.measure(file, device, backings) for device in file.devices]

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


def _print(device: Json) -> None:
    _comparison.print_device(device)
    if device["coverage"] == "moment":
        return
    if best := _comparison.best_limit(device):
        limit, backing = best
        options = f"backing:{backing},limit:{limit // 2**20}MiB"
        if spill := blockyard.get_option("spill"):
            options += f",spill:{spill}"
        print(f"  The file's calls completed with BLOCKYARD_CONF={options}")
    else:
        print("  The whole device is too small.")
