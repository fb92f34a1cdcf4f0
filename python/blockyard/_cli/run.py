"""blockyard run: becomes the program, which so gets every signal and gives the exit code."""

import os
import shutil
import signal
import sys
from pathlib import Path

from blockyard import _cli, _startup, configure, get_option

_USAGE = """\
%(prog)s [OPTION ...] SCRIPT [ARGUMENT ...]
       %(prog)s [OPTION ...] -m MODULE [ARGUMENT ...]
       %(prog)s [OPTION ...] COMMAND [ARGUMENT ...]"""

# Each flag sets the option of the same name.
_FLAGS = {
    "limit": ("SIZE", "the most to reserve on each GPU, such as 8GiB or 90%%"),
    "spill": ("SIZE", "host memory that may stand in when a GPU's is full"),
    "record": ("FILE", "write a trace, for replay, fit and report"),
}
_SWITCHES = {
    "record-stacks": "in that trace, name each block by the Python code that asked for it",
    "summary": "at exit, say how much memory the job took, and would have without blockyard",
}

_EPILOG = """\
Every Python process that starts, child processes included, uses blockyard for
PyTorch, JAX, CuPy, Numba and ONNX Runtime once it imports them.

environment:
  BLOCKYARD_CONF    options, such as limit:90%,backing:segments
  BLOCKYARD_ENABLE  only these plug-ins, such as torch,cupy

examples:
  blockyard run train.py --epochs 3
  blockyard run --summary train.py
  blockyard run --spill 16GiB train.py
  blockyard run torchrun --nproc-per-node 8 train.py"""


def main(arguments: list[str]) -> int:
    parser = _cli.new_parser("run", usage=_USAGE, epilog=_EPILOG)
    for key, (metavar, text) in _FLAGS.items():
        parser.add_argument(f"--{key}", metavar=metavar, help=text)
    for switch, text in _SWITCHES.items():
        parser.add_argument(f"--{switch}", action="store_const", const="true", help=text)
    count = _count_own(arguments)
    flags = vars(parser.parse_args(arguments[:count]))
    options = {key: value for key, value in flags.items() if value is not None}
    arguments = arguments[count:]
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    if not arguments or not arguments[0]:
        parser.error("name a script, -m and a module, or a command")

    # A mistake in a flag or a variable stops the job now, not at its first allocation.
    configure(**options)
    if get_option("record_stacks") == "true" and not get_option("record"):
        parser.error("--record-stacks needs --record FILE")
    environment = _environment()
    if options:
        pairs = [os.environ.get("BLOCKYARD_CONF"), *map(":".join, options.items())]
        environment["BLOCKYARD_CONF"] = ",".join(filter(None, pairs))

    command = [sys.executable, *arguments] if _is_for_python(arguments[0]) else arguments
    # Python ignores these, and a program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"blockyard run: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _count_own(arguments: list[str]) -> int:
    """How many of the first words are this command's. Any other flag is Python's."""
    count = 0
    while count < len(arguments):
        name, has_value, _ = arguments[count].partition("=")
        if name in ("-h", "--help", *(f"--{switch}" for switch in _SWITCHES)):
            count += 1
        elif name.startswith("--") and name[2:] in _FLAGS:
            count += 1 if has_value else 2
        else:
            break
    return count


def _is_for_python(word: str) -> bool:
    if word.startswith("-"):
        return True
    if word.endswith((".py", ".pyc", ".pyz")) and os.path.exists(word):
        return True
    return shutil.which(word) is None and os.path.exists(os.path.join(word, "__main__.py"))


def _environment() -> dict[str, str]:
    enabled = os.environ.get(_startup.VARIABLE, "")
    boot = str(Path(_startup.__file__).absolute().with_name("_boot"))
    path = os.environ.get("PYTHONPATH")
    return {
        **os.environ,
        _startup.VARIABLE: enabled if _startup.parse(enabled) else "1",
        "PYTHONPATH": f"{boot}{os.pathsep}{path}" if path else boot,
    }
