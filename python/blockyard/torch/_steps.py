"""Marks each step of an optimizer in a recording."""

import importlib
from typing import Any

from blockyard import _native, _options


def watch(torch: Any) -> None:
    """Does nothing unless the option `record` is set."""
    if not _options.get_option("record"):
        return

    def end_step(*_: object) -> None:
        # A call into C would break the graph of a compiled step.
        if not torch.compiler.is_compiling():
            _native.check(_native.library().blockyard_internal_record_step())

    importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(end_step)
