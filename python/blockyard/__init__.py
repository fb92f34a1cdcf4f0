"""A caching allocator for GPU memory. Importing it loads no GPU driver.

The names in `__all__` and the plug-in modules are public. What starts with `_` is not.
"""

from blockyard._buffer import Buffer
from blockyard._errors import (
    Error,
    InvalidArgumentError,
    MissingLibraryError,
    NoDriverError,
    OutOfMemoryError,
)
from blockyard._memory import (
    device_count,
    driver_name,
    dump,
    empty_cache,
    memory_info,
    reset_peaks,
    reset_totals,
    scope,
    snapshot,
    stat,
    stats,
    unspill,
)
from blockyard._native import HOST
from blockyard._oom import set_oom_callback
from blockyard._options import configure, get_option, set_limit
from blockyard._pausing import pause, resume
from blockyard._stream import Stream

__version__ = "0.2.0"

__all__ = [
    "HOST",
    "Buffer",
    "Error",
    "InvalidArgumentError",
    "MissingLibraryError",
    "NoDriverError",
    "OutOfMemoryError",
    "Stream",
    "configure",
    "device_count",
    "driver_name",
    "dump",
    "empty_cache",
    "get_option",
    "memory_info",
    "pause",
    "reset_peaks",
    "reset_totals",
    "resume",
    "scope",
    "set_limit",
    "set_oom_callback",
    "snapshot",
    "stat",
    "stats",
    "unspill",
]
