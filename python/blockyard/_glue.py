"""Calls the native half of the plug-ins, whose source is in api/plugins."""

import ctypes
import functools
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

from blockyard import _native

# The result and the parameters of each function that Python calls.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "Allocate": (c_int, c_void_p, POINTER(c_void_p), c_size_t, c_void_p),
    "Export": (
        *(py_object, py_object, c_bool),
        *(c_int32, c_int32, c_uint8, c_uint8, c_int32, POINTER(c_int64)),
    ),
    "Free": (None, c_void_p, c_void_p),
    "JaxFrees": (c_uint64,),
    "JaxRedirect": (c_bool, c_char_p),
    "JaxServe": (None, POINTER(c_void_p), c_int),
    "JaxTakeReport": (c_char_p,),
    "OpenPeer": (c_int, c_int, c_int),
    "OrtAllocator": (c_void_p, c_int),
    "Own": (py_object, c_void_p, c_int, c_bool),
}


@functools.cache
def _library() -> ctypes.CDLL:
    _native.library()
    return _native.load(_native.find("api/plugins/libblockyard_plugins.so"))


def address(name: str) -> int:
    return ctypes.cast(_library()[f"Blockyard{name}"], c_void_p).value or 0


@functools.cache
def function(name: str) -> Any:
    """Blockyard<name>, which runs with the interpreter's lock held."""
    return ctypes.PYFUNCTYPE(*_SIGNATURES[name])(address(name))
