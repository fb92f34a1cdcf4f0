"""Blocks that follow their thread's tag as PyTorch's tensors do, for tests without PyTorch."""

import ctypes
import random

import blockyard
from blockyard import _blocks, _native, _tags

INFERRED = 4


class Block:
    def __init__(self, nbytes, device=0, pool=None):
        library = _native.library()
        if pool is None:
            found = ctypes.c_uint64()
            if tag := library.blockyard_internal_current_tag():
                _native.check(library.blockyard_internal_tag_pool(tag, device, ctypes.byref(found)))
            pool = found.value
        self.pool = _tags.Pool(device, pool)
        self.pointer = _blocks.allocate(nbytes, device, 0, pool)
        # A prime period, so that bytes in the wrong place show.
        self.contents = (random.randbytes(4099) * (nbytes // 4099 + 1))[:nbytes]
        _native.call("memcpy", self.pointer, self.contents, nbytes, INFERRED)

    def is_whole(self):
        copy = ctypes.create_string_buffer(len(self.contents))
        _native.call("memcpy", copy, self.pointer, len(copy), INFERRED)
        return copy.raw == self.contents

    def free(self):
        _native.call("allocator_free", self.pointer)


def tagged(name, nbytes, device=0):
    with _tags.using(_tags.Tag(name)):
        return Block(nbytes, device)


def total(name):
    return sum(blockyard.stat(name, device) for device in range(blockyard.device_count()))


def reserved():
    return total("reserved_bytes.all.current")
