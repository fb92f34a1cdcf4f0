"""Has PyTorch take its device and pinned memory from blockyard. See docs/pytorch.md."""

import contextlib
import multiprocessing
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from blockyard import _libraries, _tags
from blockyard._errors import Error, InvalidArgumentError, MissingLibraryError
from blockyard.torch import _build, _hook, _memory_saver, _programs, _sharing, _shim, _steps
from blockyard.torch._regions import Regions

__all__ = ["describe", "install", "prebuild", "region"]

_STRICT = "BLOCKYARD_TORCH_STRICT"

_WITHOUT_BACK_END = "keep its own allocator, unless install() is called for the pluggable hook"

_BackEnd = Literal["shim", "hook"]

_lock = threading.RLock()
_installed: list[_BackEnd] = []
_tagging: list[Regions] = []  # One, once the full back end is installed.


def install(*, strict: bool | None = None) -> None:
    """Makes blockyard PyTorch's allocator, here and in children that multiprocessing starts.

    Call it before the first use of CUDA. It does not touch the GPU, and calling it again is
    harmless. If the full back end cannot be had, it warns and uses PyTorch's pluggable hook;
    with `strict`, whose default is BLOCKYARD_TORCH_STRICT=1, it raises blockyard.Error instead.
    """
    _install(_is_strict() if strict is None else strict, may_hook=True)


def _install_at_import() -> None:
    """For `blockyard run`, which must not break a program, as the hook would."""
    _install(_is_strict(), may_hook=False)


def _install(strict: bool, may_hook: bool) -> None:
    torch = _libraries.require("torch")
    with _lock:
        if _installed:
            if strict and _installed == ["hook"]:
                raise Error("blockyard is already installed, but only as the pluggable hook")
            return
        _installed.append(_start(torch, strict, may_hook))
    # A spawned child unpickles this before its arguments, which may be CUDA tensors.
    multiprocessing.current_process()._config["blockyard"] = _Inherited(strict)  # type: ignore[attr-defined]


@contextlib.contextmanager
def region(tag: str) -> Iterator[None]:
    """Gives `tag` to the tensors that this thread makes, for blockyard.pause(tag).

    That includes those of graph captures and backward passes. Regions nest; the innermost counts.
    """
    if not isinstance(tag, str) or not tag:
        raise InvalidArgumentError(f"a tag is a string that is not empty, unlike {tag!r}")
    if not _tagging:
        raise Error(
            f"tag {tag!r} needs blockyard's full back end for PyTorch: call install(strict=True) "
            "before the first use of CUDA, or start the program with `blockyard run`"
        )
    _tagging[0].start(tag)
    # A backward pass would otherwise run on threads of its own, which have no tag.
    with _tags.using(_tags.Tag(tag)), _tagging[0].torch.autograd.set_multithreading_enabled(False):
        yield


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
        outcome = f"fail, as {_STRICT} is set" if _is_strict() else _WITHOUT_BACK_END
        return f"{torch.__version__} will {outcome}: {error}"
    source = built or f"to be built with {compiler} on first use, or by `blockyard prebuild`"
    return f"{torch.__version__} will use the full back end\n{source}"


def _is_strict() -> bool:
    return os.environ.get(_STRICT, "").lower() not in ("", "0", "false", "no", "off")


def _is_for_gpus(torch: Any) -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def _start(torch: Any, strict: bool, may_hook: bool) -> _BackEnd:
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
        if not may_hook:
            raise MissingLibraryError(str(error)) from error
        warnings.warn(
            f"blockyard is using PyTorch's pluggable hook, without {_hook.LOST}. "
            f"The full back end is missing: {error}",
            stacklevel=4,
        )
        _hook.install(torch)
        return "hook"
    shim.install(torch)
    _sharing.install(torch)
    _programs.watch(torch, shim)
    _steps.watch(torch)
    _tagging.append(Regions(torch, shim))
    _memory_saver.watch(_tagging[0])
    return "shim"


class _Inherited:
    """Installs blockyard in the process that unpickles it."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._strict,)


def _inherit(strict: bool) -> _Inherited:
    install(strict=strict)
    return _Inherited(strict)
