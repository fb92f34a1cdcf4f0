"""The `blockyard` command.

To add a subcommand, add a module here with `main(arguments: list[str]) -> int`, and list it
below. A blockyard.Error or OSError that it raises is shown as one line.
"""

import argparse
import importlib
import os
import sys

from blockyard import Error, __version__

_COMMANDS = {
    "run": "run a script, module or command with its GPU memory from blockyard",
    "replay": "replay a trace or snapshot, and say how much memory it takes",
    "fit": "find the smallest limit under which a trace or snapshot completes",
    "report": "write a web page that shows where a trace's or snapshot's memory went",
    "doctor": "say what was found and what will be used",
    "prebuild": "build the PyTorch back end now instead of on first use",
}


def new_parser(command: str, **options: str) -> argparse.ArgumentParser:
    """A subcommand's parser."""
    summary = _COMMANDS[command]
    return argparse.ArgumentParser(
        prog=f"blockyard {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage=options.get("usage"),
        epilog=options.get("epilog"),
    )


def main() -> int:
    _prepare_output()
    name = "blockyard"
    try:
        try:
            command = _parse_command()
            name = f"blockyard {command}"
            status: int = importlib.import_module(f"{__name__}.{command}").main(sys.argv[2:])
            return status
        finally:
            _flush_output()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (Error, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1


def _parse_command() -> str:
    parser = argparse.ArgumentParser(
        prog="blockyard",
        description="A caching allocator for GPU memory. Each command has a --help.",
    )
    parser.add_argument("--version", action="version", version=f"blockyard {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return str(parser.parse_args(sys.argv[1:2]).command)


def _prepare_output() -> None:
    """What goes to a closed stream is dropped, and what its encoding lacks is escaped."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Or the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from error
