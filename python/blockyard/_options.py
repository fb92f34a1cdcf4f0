"""Reads and changes the options of the process-wide allocator."""

import os
import re
from ctypes import c_char_p, c_size_t

from blockyard import _native
from blockyard._arguments import as_device, as_size
from blockyard._errors import InvalidArgumentError

_NO_LIMIT = 2**64 - 1


def configure(text: str = "", /, **options: str | float) -> None:
    """Sets options, as `configure("limit:8GiB")` or `configure(limit="8GiB")`.

    They win over BLOCKYARD_CONF. Once the allocator is in use, only live options can change.
    """
    pairs = [text] if text else []
    for key, value in options.items():
        word = str(value).lower() if isinstance(value, bool) else str(value)
        if "," in word:
            raise InvalidArgumentError(f"the value of {key} cannot contain a comma: {word!r}")
        pairs.append(f"{key}:{word}")
    _native.call("configure", _native.encode(",".join(pairs)))


def prefer_handover_to_all_streams() -> None:
    """For a library whose programs need not record their streams. BLOCKYARD_CONF wins."""
    if not re.search(r"(^|,)\s*handover\s*:", os.environ.get("BLOCKYARD_CONF", "")):
        configure(handover="all_streams")


def get_option(key: str) -> str:
    """An option's value as text, which is empty if the option is unset."""
    value = c_char_p()
    _native.call("get_option", _native.encode(key), value)
    return _native.decode(value.value)


def set_limit(nbytes: int | None, device: int | None = None) -> None:
    """Caps one device's reserved bytes until the `limit` option next changes. None is no cap."""
    set_named_limit(nbytes, as_device(device), "blockyard.set_limit")


def set_named_limit(nbytes: int | None, device: int, name: str | None) -> None:
    """A failed request calls the limit `name`. With None, it is an earlier limit come back."""
    limit = _NO_LIMIT if nbytes is None else as_size("limit", nbytes)
    _native.call("set_limit", device, limit)
    if name is not None:
        name_limit = _native.library().blockyard_internal_name_limit
        _native.check(name_limit(device, c_size_t(limit), _native.encode(name)))
