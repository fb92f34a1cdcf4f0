"""Keeps a pool's contents in a file while it is paused."""

import contextlib
import ctypes
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from blockyard import _blocks, _native
from blockyard._errors import Error
from blockyard._memory import snapshot
from blockyard._tags import Pool

_COPY_INFERRED = 4


class Disk(NamedTuple):
    folder: str | None = None  # None is the folder for temporary files.
    chunk_bytes: int = 64 * 2**20  # Of the pinned memory through which the contents pass.


class DiskBackup:
    """The live blocks of a pool, in a file that has no name and so cannot outlive the process."""

    def __init__(self, pool: Pool, disk: Disk) -> None:
        self._pool, self._disk = pool, disk
        self._blocks = _live_blocks(pool)
        with self._explaining("write"), contextlib.ExitStack() as on_failure:
            self._file = on_failure.enter_context(tempfile.TemporaryFile(dir=disk.folder))
            _native.call("device_synchronize", pool.device)
            with self._staging() as (address, chunk):
                for _, pointer, nbytes in self._pieces():
                    _native.call("memcpy", address, pointer, nbytes, _COPY_INFERRED)
                    self._file.write(chunk[:nbytes])
            # The point of a disk is to spare the host's memory, which includes its file cache.
            self._file.flush()
            os.fdatasync(self._file)
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            on_failure.pop_all()

    def restore(self) -> None:
        """Refills the blocks that are still live. The pool must be awake."""
        live = _live_blocks(self._pool)
        with self._explaining("read"), self._staging() as (address, chunk):
            self._file.seek(0)
            for block, pointer, nbytes in self._pieces():
                if block not in live:
                    self._file.seek(nbytes, os.SEEK_CUR)
                    continue
                if self._file.readinto(chunk[:nbytes]) != nbytes:
                    raise OSError("it is too short")
                _native.call("memcpy", pointer, address, nbytes, _COPY_INFERRED)

    def close(self) -> None:
        self._file.close()

    def _pieces(self) -> Iterator[tuple[tuple[int, int], int, int]]:
        """The block, address and size of each piece, in the file's order."""
        step = self._disk.chunk_bytes
        for block, nbytes in self._blocks.items():
            for offset in range(0, nbytes, step):
                yield block, block[1] + offset, min(step, nbytes - offset)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[tuple[int, memoryview]]:
        nbytes = min(self._disk.chunk_bytes, max(self._blocks.values(), default=1))
        address = _blocks.allocate_pinned(nbytes)
        try:
            yield address, memoryview((ctypes.c_char * nbytes).from_address(address))
        finally:
            _native.call("allocator_free", address)

    @contextlib.contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self._disk.folder or tempfile.gettempdir()
            raise Error(f"cannot {verb} a backup file in {folder}: {error}") from error


def _live_blocks(pool: Pool) -> Counter[tuple[int, int]]:
    """Their sizes, by id and address. A block of moved pages is listed in several parts."""
    sizes: Counter[tuple[int, int]] = Counter()
    for device in snapshot()["devices"]:
        for found in device["pools"]:
            if Pool(device["device"], found["id"]) != pool:
                continue
            for block in (block for span in found["spans"] for block in span["blocks"]):
                if block["state"] == "live":
                    sizes[block["id"], int(block["pointer"], 16)] += block["requested_bytes"]
    return sizes
