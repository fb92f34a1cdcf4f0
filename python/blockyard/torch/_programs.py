"""Suits the full back end to the libraries that a program uses."""

import functools
import os
import sys
from typing import Any

from blockyard.torch._shim import Shim

_IPC = "cannot share pages. On one GPU, BLOCKYARD_CONF=backing:pages saves more memory."

# Packages that do not work with pages, and why.
_NEED_SEGMENTS = {
    "vllm": f"tensor-parallel vLLM {_IPC}",
    "sglang": f"tensor-parallel SGLang {_IPC}",
    "comfy_aimdo": "ComfyUI evicts weights to make room only when it sees a call of cuMemAlloc.",
}

# These tune the allocator through PyTorch's settings, but only if its name is "native". Without
# that, vLLM gets a smaller KV cache.
_TUNE_ONLY_NATIVE = ("vllm", "sglang")


def watch(torch: Any, shim: Shim) -> None:
    """Acts on each package above, whether the program has imported it yet or not."""
    watcher = _Watcher(torch, shim)
    sys.meta_path.insert(0, watcher)
    watcher.look()
    torch.cuda._lazy_call(watcher.on_cuda_start)


class _Watcher:
    """A finder that finds nothing. A package that is being imported soon imports more."""

    def __init__(self, torch: Any, shim: Shim) -> None:
        self._torch = torch
        self._shim = shim
        self._awaited = dict(_NEED_SEGMENTS)
        self._reasons: list[str] = []
        self._started = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.partition(".")[0] in self._awaited:
            self.look()

    def look(self) -> None:
        for package in list(self._awaited):
            if package in sys.modules and (reason := self._awaited.pop(package, None)):
                self._shim.prefer_segments()
                self._reasons.append(reason)
                if package in _TUNE_ONLY_NATIVE:
                    _pass_for_native(self._torch, package)
        # Until CUDA starts, the user may yet choose a backing.
        while self._started and self._reasons:
            reason = self._reasons.pop()
            if self._shim.prefer_segments():
                print(f"blockyard: using segments, as {reason}", file=sys.stderr)

    def on_cuda_start(self) -> None:
        self._started = True
        self.look()
        if self._shim.uses_pages():
            # The shim has set this too, but os.environ is a copy.
            os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def _pass_for_native(torch: Any, package: str) -> None:
    """Has torch.cuda.get_allocator_backend() answer "native" to the code of `package` alone."""
    get_name = torch._C._cuda_getAllocatorBackend

    @functools.wraps(get_name)
    def get_name_for_caller() -> str:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in (__name__, "torch.cuda.memory"):
            frame = frame.f_back
        caller = frame.f_globals.get("__name__", "")
        return "native" if caller.partition(".")[0] == package else str(get_name())

    torch._C._cuda_getAllocatorBackend = get_name_for_caller
