"""Has PyTorch's requests follow the tag of their thread."""

import functools
import os
import threading
from typing import Any

from blockyard import _tags
from blockyard._errors import Error
from blockyard.torch._shim import Shim

_NCCL_REGISTERS_ALL = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)


class Regions:
    """Changes nothing in PyTorch until a program uses a tag."""

    def __init__(self, torch: Any, shim: Shim) -> None:
        self.torch = torch
        self._shim = shim
        self._lock = threading.Lock()
        self._started = False

    def start(self, name: str) -> None:
        """Call it before the tag `name` is set."""
        for variable in _NCCL_REGISTERS_ALL:
            if os.environ.get(variable, "").lower() in ("1", "y", "yes", "t", "true"):
                raise Error(
                    f"tag {name!r} could never pause: with {variable}, NCCL registers all memory "
                    "with the network card"
                )
        with self._lock:
            if self._started:
                return
            # NCCL would go on using the pages that a graph's buffers had before a pause.
            os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
            # These make a random generator's seed and offset on the device, for all graphs.
            for method in ("capture_begin", "register_generator_state"):
                _run_untagged(self.torch.cuda.CUDAGraph, method)
            self._shim.use_tags()
            self._started = True


def _run_untagged(owner: type, name: str) -> None:
    method = getattr(owner, name, None)
    if method is None:
        return

    @functools.wraps(method)
    def untagged(*args: Any, **kwargs: Any) -> Any:
        with _tags.using(None):
            return method(*args, **kwargs)

    setattr(owner, name, untagged)
