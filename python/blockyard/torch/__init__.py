"""Has PyTorch take its device and pinned memory from blockyard. See docs/pytorch.md."""

import multiprocessing
import os
import sys
import threading
import warnings
from pathlib import Path
from typing import Any, Protocol

from blockyard import _libraries
from blockyard._errors import Error
from blockyard.torch import _build, _hook, _sharing, _shim

__all__ = ["describe", "install", "prebuild"]

_STRICT = "BLOCKYARD_TORCH_STRICT"

# With tensor parallelism, these call cudaIpcGetMemHandle on tensors, which fails for pages.
_NEED_SEGMENTS = {"vllm": "vLLM", "sglang": "SGLang"}


class _BackEnd(Protocol):
    def prefer_segments(self) -> bool:
        """Selects segments unless the user has chosen, and says whether it did."""


_lock = threading.RLock()
_installed: list[_BackEnd] = []


def install(*, strict: bool | None = None) -> None:
    """Makes blockyard PyTorch's allocator, here and in children that multiprocessing starts.

    Call it before the first use of CUDA. It does not touch the GPU, and calling it again is
    harmless. If the full back end cannot be had, it warns and uses PyTorch's pluggable hook;
    with `strict`, whose default is BLOCKYARD_TORCH_STRICT=1, it raises blockyard.Error instead.
    """
    torch = _libraries.require("torch")
    if strict is None:
        strict = _is_strict()
    with _lock:
        if _installed:
            if strict and isinstance(_installed[0], _hook.Hook):
                raise Error("blockyard is already installed, but only as the pluggable hook")
            return
        back_end = _start(torch, strict)
        _installed.append(back_end)
    torch.cuda._lazy_call(lambda: _suit_the_program(back_end))
    # A spawned child unpickles this before its arguments, which may be CUDA tensors.
    multiprocessing.current_process()._config["blockyard"] = _Inherited(strict)  # type: ignore[attr-defined]


def prebuild(directory: str | os.PathLike[str] | None = None) -> Path:
    """Builds the back end for the installed PyTorch, and returns its path. It needs no GPU.

    By default it goes inside this package, where every user finds it. Any other `directory`
    has to be named by BLOCKYARD_TORCH_CACHE at run time.
    """
    target = _build.Target.of(_libraries.require("torch"))
    return _shim.build_once(target, Path(directory) if directory else _shim.PREBUILT)


def describe() -> str:
    """Says which back end install() would use. It builds and installs nothing."""
    torch = _libraries.require("torch")
    if not _is_for_gpus(torch):
        return f"{torch.__version__} is a build for CPUs, so blockyard has nothing to do"
    try:
        target = _build.Target.of(torch)
        built = _shim.find(target)
        if built is None:
            compiler = _build.compile_command(target)[0]
    except _build.BuildError as error:
        outcome = f"fail, as {_STRICT} is set" if _is_strict() else "use the pluggable hook"
        return f"{torch.__version__} will {outcome}: {error}"
    source = built or f"to be built with {compiler} on first use, or by `blockyard prebuild`"
    return f"{torch.__version__} will use the full back end\n{source}"


def _is_strict() -> bool:
    return os.environ.get(_STRICT, "").lower() not in ("", "0", "false", "no", "off")


def _is_for_gpus(torch: Any) -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def _start(torch: Any, strict: bool) -> _BackEnd:
    if not _is_for_gpus(torch):
        error = _libraries.missing("torch", f"{torch.__version__} is a build for CPUs")
        raise Error(str(error)) if strict else error
    if torch.cuda.is_initialized():
        raise Error(
            "blockyard cannot be installed now: PyTorch has already started CUDA. Call install() "
            "before the first use of CUDA, or start the program with `blockyard run`."
        )
    try:
        shim = _shim.load(_build.Target.of(torch))
    except _build.BuildError as error:
        if strict:
            raise Error(f"blockyard has no full back end for PyTorch: {error}") from error
        warnings.warn(
            f"blockyard is using PyTorch's pluggable hook, without {_hook.LOST}. "
            f"The full back end is missing: {error}",
            stacklevel=3,
        )
        return _hook.Hook(torch)
    shim.install()
    _sharing.install(torch)
    return shim


def _suit_the_program(back_end: _BackEnd) -> None:
    """Runs as CUDA starts, by when the program has imported what it uses."""
    titles = [title for module, title in _NEED_SEGMENTS.items() if module in sys.modules]
    if titles and back_end.prefer_segments():
        print(
            f"blockyard: using segments, as tensor-parallel {titles[0]} cannot share pages. "
            "On one GPU, BLOCKYARD_CONF=backing:pages saves more memory.",
            file=sys.stderr,
        )


class _Inherited:
    """Installs blockyard in the process that unpickles it."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._strict,)


def _inherit(strict: bool) -> _Inherited:
    install(strict=strict)
    return _Inherited(strict)
