"""What replay, fit and report share: their arguments, and the library's work on a file."""

import argparse
import contextlib
import ctypes
import json
import os
import signal
from collections.abc import Iterator
from ctypes import byref, c_double, c_size_t, c_void_p
from typing import Any

import blockyard
from blockyard import _cli, _native
from blockyard._cli._terminal import printable, progress, quoted, size

Json = dict[str, Any]

BACKINGS = ("pages", "segments")
OUT_OF_MEMORY_STATUS = 3

_EPILOG = """\
FILE is a blockyard trace, a PyTorch memory snapshot (pickle or JSON), an RMM log
or a MiniMalloc CSV, plain or gzipped. Options in BLOCKYARD_CONF apply too. The
figures for PyTorch's two allocators are estimates, from a model of them."""

_FORMATS = {
    "blockyard": "a blockyard trace",
    "pytorch-snapshot": "a PyTorch snapshot",
    "rmm": "an RMM log",
    "minimalloc": "a MiniMalloc file",
}

_Progress = ctypes.CFUNCTYPE(None, c_double)


def new_parser(command: str, *, epilog: str, takes_limit: bool) -> argparse.ArgumentParser:
    parser = _cli.new_parser(command, epilog=f"{_EPILOG}\n{epilog}")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--backing", choices=BACKINGS, help="what blocks are made of")
    if takes_limit:
        parser.add_argument("--limit", help="the most to reserve, such as 8GiB or 90%%")
    parser.add_argument("--spill", metavar="SIZE", help="host memory that may stand in, on pages")
    parser.add_argument("--driver", choices=("cuda", "hip", "simulated"), help="what to run on")
    parser.add_argument("--device", type=int, metavar="N", help="only this device of the file")
    return parser


def where(driver: str) -> str:
    return "the simulated device" if driver == "simulated" else f"the GPU ({driver})"


def print_json(result: Json) -> None:
    print(json.dumps({"version": 1, **result}, indent=2))


class TraceFile:
    """The file that the arguments name. It is open for the rest of the process."""

    def __init__(self, arguments: argparse.Namespace, default_driver: str = "") -> None:
        keys = ("backing", "limit", "spill", "driver")
        given = {key: getattr(arguments, key, None) for key in keys}
        blockyard.configure(**{key: value for key, value in given.items() if value is not None})
        if default_driver and not blockyard.get_option("driver"):
            blockyard.configure(driver=default_driver)

        self.name = printable(arguments.file)
        self._handle = c_void_p()
        with progress("Reading"):
            summary = _call("open", byref(self._handle), os.fsencode(arguments.file))
        self.format: str = summary["format"]
        self.kind = _FORMATS[self.format]
        self.notes: list[str] = summary["notes"]
        self._numbers = [device["device"] for device in summary["devices"]]
        self.devices: list[Json] = [
            device for device in summary["devices"] if arguments.device in (None, device["device"])
        ]
        if not self.devices:
            raise blockyard.InvalidArgumentError(
                f"{self.name} has no device {arguments.device}, "
                f"only {', '.join(map(str, self._numbers))}"
            )

    def run(self, job: str, device: Json, title: str) -> Json:
        """Runs a job of api/inspect/commands.h on one of `devices`."""
        index = c_size_t(self._numbers.index(device["device"]))
        with progress(f"{title} device {device['device']}") as update:
            return _call(job, self._handle, index, _Progress(update))

    def print_heading(self, verb: str, driver: str) -> None:
        print(f"{self.name} is {self.kind}. {verb} on {where(driver)}.")
        for note in self.notes:
            print(f"Note: {printable(note)}")


def recorded_failure(device: Json) -> str:
    """Tells of the request that stopped the job, if one did."""
    failure = device["recorded_out_of_memory"]
    if not failure:
        return ""
    user = f" for {quoted(failure['label'])}" if failure["label"] else ""
    return (
        f"The job ran out of memory at call {failure['call']:,}: it asked for "
        f"{size(failure['bytes'])}{user} with {size(failure['live_bytes'])} live. "
        "The figures count that request."
    )


def _call(name: str, *arguments: object) -> Json:
    function = _native.library()[f"blockyard_internal_{name}"]
    text = c_void_p()
    with _interruptible():
        if function(*arguments, byref(text)):
            raise blockyard.Error(printable(_native.last_error()))
    result: Json = json.loads(_native.take_text(text))
    return result


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Lets Ctrl-C end the process. Python's own handler would wait for the library."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
