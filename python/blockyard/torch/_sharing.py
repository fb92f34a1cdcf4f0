"""Makes a tensor on pages explain itself to a receiver that runs without blockyard.

PyTorch's own allocator meets such a tensor's handle with an internal assertion. But the handle
is unpickled first, so its class has a name that says what to do, and that exists only where
blockyard is installed. Unpickling then fails with that name in its message.
"""

import functools
import importlib
from typing import Any

_TICKET_PREFIX = b"\1b"  # kTicketPrefix of api/torch/ipc.cc.

# A module of PyTorch's, since programs that restrict what they unpickle allow those.
_MODULE = "torch.multiprocessing.reductions"
# Pickle would take a dot for a separator.
_NAME = (
    "this tensor was sent by a process that uses blockyard, so start the receiver with "
    "`blockyard run` too, or give the sender PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False"
)


class _Ticket(bytes):
    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ticket, (bytes(self),)


_Ticket.__module__, _Ticket.__qualname__ = _MODULE, _NAME


def install(torch: Any) -> None:
    """Call it once, where the back end can open the handles of pages."""
    setattr(importlib.import_module(_MODULE), _NAME, _Ticket)
    share = torch.UntypedStorage._share_cuda_

    @functools.wraps(share)
    def share_and_mark(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        device, handle, *rest = share(*args, **kwargs)
        if handle is not None and handle.startswith(_TICKET_PREFIX):
            handle = _Ticket(handle)
        return device, handle, *rest

    torch.UntypedStorage._share_cuda_ = share_and_mark
