"""blockyard run: becomes the program, which so gets every signal and gives the exit code."""

import os
import shutil
import signal
import sys
from pathlib import Path

from blockyard import _cli, _startup, get_option

_USAGE = """\
%(prog)s SCRIPT [ARGUMENT ...]
       %(prog)s -m MODULE [ARGUMENT ...]
       %(prog)s COMMAND [ARGUMENT ...]"""

_EPILOG = """\
Every Python process that starts, child processes included, uses blockyard for
PyTorch, JAX, CuPy, Numba and ONNX Runtime once it imports them.

environment:
  BLOCKYARD_CONF    options, such as limit:90%%,backing:segments
  BLOCKYARD_ENABLE  only these plug-ins, such as torch,cupy

examples:
  blockyard run train.py --epochs 3
  blockyard run torchrun --nproc-per-node 8 train.py"""


def main(arguments: list[str]) -> int:
    parser = _cli.new_parser("run", usage=_USAGE, epilog=_EPILOG)
    if arguments[:1] in (["-h"], ["--help"]):
        parser.parse_args(arguments[:1])
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    if not arguments or not arguments[0]:
        parser.error("name a script, -m and a module, or a command")

    # A mistake in either variable stops the job now, not at its first allocation.
    get_option("driver")
    environment = _environment()

    command = [sys.executable, *arguments] if _is_for_python(arguments[0]) else arguments
    # Python ignores these, and a program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"blockyard run: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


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
