"""Tags, which name pools, and the other internal functions of api/pausing/pausing.h."""

import contextlib
import ctypes
import enum
import threading
from collections.abc import Iterator
from ctypes import byref, c_bool, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from blockyard import _native

_TaggedVisitor = ctypes.CFUNCTYPE(None, c_int, c_int, c_uint64)
_PieceVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)


class Backup(enum.Enum):
    """Where a pause keeps a pool's contents."""

    HOST = enum.auto()
    DISK = enum.auto()
    NONE = enum.auto()


class Tag(NamedTuple):
    """A pool pauses as a whole, so a name has pools of its own for each kind of backup."""

    name: str
    backup: Backup = Backup.HOST


class Pool(NamedTuple):
    device: int
    id: int

    def is_paused(self) -> bool:
        paused = c_bool()
        _call("is_paused", self.device, c_uint64(self.id), byref(paused))
        return paused.value

    def check_may_pause(self) -> None:
        _call("check_pause", self.device, c_uint64(self.id))


_lock = threading.Lock()
_numbers: dict[Tag | None, int] = {None: 0}


def names() -> set[str]:
    with _lock:
        return {tag.name for tag in _numbers if tag}


def tagged_pools() -> dict[Pool, Tag]:
    found: list[tuple[int, int, int]] = []
    _call("visit_tagged", _TaggedVisitor(lambda *member: found.append(member)))
    with _lock:
        tags = {number: tag for tag, number in _numbers.items() if tag}
    return {Pool(device, pool): tags[number] for number, device, pool in found}


def set_default(tag: Tag | None) -> None:
    """For the threads that have set none."""
    _native.library().blockyard_internal_set_default_tag(_number(tag))


def set_for_thread(tag: Tag | None) -> None:
    _native.library().blockyard_internal_exchange_tag(_number(tag))


@contextlib.contextmanager
def using(tag: Tag | None) -> Iterator[None]:
    """Sets this thread's tag for a while."""
    exchange = _native.library().blockyard_internal_exchange_tag
    earlier = exchange(_number(tag))
    try:
        yield
    finally:
        exchange(earlier)


def backup_of(pointer: int, nbytes: int) -> list[tuple[int, int]]:
    """The address and size of each piece of host memory that keeps these bytes of a block."""
    pieces: list[tuple[int, int]] = []
    visitor = _PieceVisitor(lambda *piece: pieces.append(piece))
    _call("visit_backup", c_void_p(pointer), c_size_t(nbytes), visitor)
    return pieces


def set_margin(nbytes: int) -> None:
    _call("set_margin", c_size_t(nbytes))


def _number(tag: Tag | None) -> int:
    with _lock:
        if tag and tag not in _numbers:
            number = c_int()
            _call("create_tag", _native.encode(tag.name), byref(number))
            _numbers[tag] = number.value
        return _numbers[tag]


def _call(name: str, *arguments: object) -> None:
    _native.check(getattr(_native.library(), f"blockyard_internal_{name}")(*arguments))
