"""A process that keeps PyTorch loaded under one allocator, and takes measurements on request."""

import contextlib
import faulthandler
import importlib
import multiprocessing
import os
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from typing import Any

Json = dict[str, Any]

ALLOCATORS = ("blockyard", "default", "expandable")

# Imported once, by a process from which every worker is forked. None of them may start CUDA,
# as torch_geometric does.
_SLOW_IMPORTS = [
    "torch",
    "torch.distributed.fsdp",
    "torchvision",
    "peft",
    *(f"transformers.models.{m}.modeling_{m}" for m in ("bert", "gpt2", "llama", "mixtral")),
]
# These leave a job running for the next call.
_UNFINISHED = ("first_pass", "timed_pass", "timed_turn")


class OutOfTimeError(Exception):
    """The deadline of the whole run has passed."""


def set_up() -> None:
    """Call it before the first worker starts."""
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(name, None)
    os.environ.update(
        # Deterministic products need it; it is the size that recent GPUs get anyway.
        CUBLAS_WORKSPACE_CONFIG=":4096:8",
        OMP_NUM_THREADS="2",
        # Or asking whether there is a GPU would start CUDA, which does not survive a fork.
        PYTORCH_NVML_BASED_CUDA_CHECK="1",
    )
    multiprocessing.set_forkserver_preload(_SLOW_IMPORTS)


def _choose(allocator: str) -> None:
    if allocator == "expandable":
        os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
    if allocator == "blockyard":
        importlib.import_module("blockyard.torch").install(strict=True)


def _find(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module or "measurements"), function)


def _serve(allocator: str, options: str, connection: Connection) -> None:
    faulthandler.enable()
    if options:
        os.environ["BLOCKYARD_CONF"] = options
    _choose(allocator)
    warnings.simplefilter("ignore")
    measurements = importlib.import_module("measurements")
    setting = measurements.prepare(allocator)
    measurements.clean_up()
    while True:
        name, arguments = connection.recv()
        try:
            result = setting if name == "setting" else _find(name)(*arguments)
        except Exception as error:
            result = {"error": f"{error!r:.300}", "traceback": traceback.format_exc()}
        try:
            if name not in _UNFINISHED:
                measurements.clean_up()
        except Exception:
            # A GPU fault fails every later call, so this process is spent.
            connection.send({"error": traceback.format_exc(), **result, "spent": True})
            return
        connection.send(result)


class Worker:
    """Starts at once. After a failure, or stop(), the next call starts a new process."""

    def __init__(self, allocator: str, timeout: float, deadline: float, options: str = "") -> None:
        """`options`, if any, replace those in BLOCKYARD_CONF."""
        self._options = options
        self._deadline = deadline
        self._allocator = allocator
        self._timeout = timeout
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("forkserver")
        self._connection, theirs = context.Pipe()
        arguments = self._allocator, self._options, theirs
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def call(self, name: str, *arguments: object) -> Json:
        """The result of a function, of measurements.py if no module is named, or {"error": ...}."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTimeError
        if not self._process.is_alive():
            self._start()
        result: Json = {"error": "the worker died", "spent": True}
        with contextlib.suppress(EOFError, OSError):
            self._connection.send((name, arguments))
            if self._connection.poll(min(left, self._timeout)):
                result = self._connection.recv()
            elif left < self._timeout:
                raise OutOfTimeError
            else:
                result["error"] = f"no answer in {self._timeout:g} s"
        if result.pop("spent", False):
            self.stop()
        return result

    def stop(self) -> None:
        if self._process.is_alive():
            self._process.kill()
        self._process.join()
