"""blockyard replay: makes a file's calls again, and says how much memory they took."""

import blockyard
from blockyard._cli import _comparison, _trace_file
from blockyard._cli._terminal import red
from blockyard._cli._trace_file import OUT_OF_MEMORY_STATUS, Json, TraceFile

_EPILOG = f"""\
It runs on the GPU if there is one, else on the simulated device. The search for
the smallest limit always runs on the simulated device.
The exit code is {OUT_OF_MEMORY_STATUS} if the replay runs out of memory."""


def main(arguments: list[str]) -> int:
    parser = _trace_file.new_parser("replay", epilog=_EPILOG, takes_limit=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)
    file = TraceFile(options)
    replays = [file.run("replay", device, "Replaying") for device in file.devices]
    blockyard.configure(driver="simulated")
    devices = [
        _comparison.beside_replay(file, device, replay)
        for device, replay in zip(file.devices, replays, strict=True)
    ]
    completed = not any(device["out_of_memory"] for device in devices)

    if options.json:
        peaks = ("peak_requested_bytes", "peak_reserved_bytes", "peak_spilled_bytes")
        _trace_file.print_json(
            {
                "format": file.format,
                "driver": devices[0]["driver"],
                "backing": devices[0]["backing"],
                "completed": completed,
                **{peak: max(device[peak] for device in devices) for peak in peaks},
                "notes": file.notes,
                "devices": devices,
            }
        )
    else:
        file.print_heading("Replayed", devices[0]["driver"])
        for device, whole in zip(devices, file.devices, strict=True):
            # A replay that has stopped may not have reached the job's peak.
            _print(device | whole)
    return 0 if completed else OUT_OF_MEMORY_STATUS


def _print(device: Json) -> None:
    _comparison.print_device(device)
    if failure := device["out_of_memory"]:
        message = failure["message"].replace("\n", "\n  ")
        print(red(f"  Stopped at call {failure['call']:,}:"), message)
