"""blockyard.pause and resume, on two simulated devices."""

import ctypes
import os
import tempfile

import blockyard
import pytest
from blockyard import _native, _pausing, _tags
from blockyard._disk_backup import Disk
from blockyard._tags import Backup
from support import MIB, SIMULATED, isolated
from tagged import Block, reserved, tagged, total


def new_pool(device, backing, locked=0):
    """The first fields of blockyard_pool_options are its size, `backing` and `locked`."""
    options, pool = (ctypes.c_int * 4)(16, 0, backing, locked), ctypes.c_uint64()
    _native.check(
        _native.library().blockyard_pool_create(None, ctypes.byref(pool), device, options)
    )
    return pool.value


def add_to_tag(name, device, pool):
    library = _native.library()
    with _tags.using(_tags.Tag(name)):
        tag = library.blockyard_internal_current_tag()
    _native.check(library.blockyard_internal_add_to_tag(tag, device, ctypes.c_uint64(pool)))


def moved_block():
    """A block of moved pages that starts with the higher ones, and the block between them."""
    blockyard.configure(limit="96MiB", page_size="8MiB")
    first, kept, last = (Block(size * MIB) for size in (24, 32, 40))
    first.free()
    last.free()
    moved = Block(60 * MIB - 5)
    assert blockyard.stat("num_page_moves", 0) > 0
    return moved, kept


@isolated(**SIMULATED)
def test_a_tag_pauses_on_every_device_and_leaves_other_memory_awake():
    others = [Block(32 * MIB), tagged("cache", 32 * MIB)]
    before = reserved()
    weights = [tagged("weights", size, device) for device in (0, 1) for size in (100, 40 * MIB)]
    for _ in range(2):
        blockyard.pause("weights")
    assert reserved() == before
    assert all(block.is_whole() for block in others)
    with pytest.raises(blockyard.Error, match="paused"):
        weights[0].is_whole()
    for _ in range(2):
        blockyard.resume("weights")
    assert all(block.is_whole() for block in weights)


@isolated(**SIMULATED)
def test_no_tag_means_all_device_memory():
    blocks = [Block(32 * MIB), Block(100, device=1), tagged("weights", 32 * MIB)]
    Block(32 * MIB, pool=_native.POOL_LEGACY).free()
    _native.call("host_malloc", ctypes.c_void_p(), MIB)
    blockyard.pause()
    assert reserved() == 0
    assert blockyard.stat("allocated_bytes.all.current", blockyard.HOST) == MIB
    blockyard.resume()
    assert all(block.is_whole() for block in blocks)


@isolated(**SIMULATED)
def test_discarding_takes_no_host_memory():
    block = tagged("cache", 32 * MIB)
    blockyard.pause("cache", discard=True)
    assert reserved() == total("backup_bytes") == 0
    with pytest.raises(blockyard.Error, match="not kept"):
        _tags.backup_of(block.pointer, 1)
    blockyard.resume("cache")
    assert not block.is_whole()
    kept = tagged("cache", MIB)
    blockyard.pause("cache")
    blockyard.resume("cache")
    assert kept.is_whole()


@isolated(**SIMULATED)
def test_an_unknown_tag_is_an_error_that_lists_the_known_ones():
    tagged("weights", 1)
    for call in (blockyard.pause, blockyard.resume):
        with pytest.raises(blockyard.InvalidArgumentError, match=r"'wieghts'.* are: 'weights'"):
            call("wieghts")


@pytest.mark.parametrize("obstacle", ["segments", "network card"])
@isolated(**SIMULATED)
def test_nothing_is_discarded_if_one_pool_may_not_pause(obstacle):
    pool = new_pool(1, backing=2) if obstacle == "segments" else new_pool(1, backing=1, locked=1)
    blocks = [tagged("weights", 32 * MIB), Block(MIB, 1, pool)]
    with pytest.raises(blockyard.Error, match=f"memory with no tag: .*{obstacle}"):
        blockyard.pause(discard=True)
    add_to_tag("weights", 1, pool)
    with pytest.raises(blockyard.Error, match=f"tag 'weights': .*{obstacle}"):
        blockyard.pause("weights", discard=True)
    assert all(block.is_whole() for block in blocks)


@isolated(**SIMULATED)
def test_nothing_is_discarded_if_one_pool_is_open_elsewhere():
    blocks = [tagged("weights", 32 * MIB, device) for device in (0, 1)]
    library = _native.library()
    ticket, size, opened = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_void_p()
    pointer = ctypes.c_void_p(blocks[1].pointer)
    _native.check(library.blockyard_internal_share(pointer, *map(ctypes.byref, (ticket, size))))
    _native.check(library.blockyard_internal_open_shared(ctypes.byref(opened), ticket, size, 1))
    with pytest.raises(blockyard.Error, match=r"tag 'weights': .*another process"):
        blockyard.pause("weights", discard=True)
    assert all(block.is_whole() for block in blocks)


@isolated(**SIMULATED)
def test_a_pause_that_fails_midway_wakes_the_rest_and_has_discarded_nothing():
    blocks = [tagged(name, 32 * MIB) for name in "abc"]
    plan = dict(zip((b.pool for b in blocks), (Backup.NONE, Backup.HOST, Backup.DISK), strict=True))
    with pytest.raises(blockyard.Error, match="tag 'c': cannot write a backup file in /dev/null"):
        _pausing.pause_pools(plan, Disk(os.devnull))
    assert all(block.is_whole() for block in blocks)


@pytest.mark.parametrize("discard", [False, True])
@isolated(**SIMULATED)
def test_a_resume_that_lacks_memory_leaves_all_paused_and_can_be_repeated(discard):
    blocks = [tagged("weights", 32 * MIB, device) for device in (0, 1)]
    blockyard.pause("weights", discard)
    kept = total("backup_bytes")
    blockyard.set_limit(16 * MIB, 1)
    with pytest.raises(blockyard.OutOfMemoryError, match="tag 'weights'"):
        blockyard.resume("weights")
    assert (reserved(), total("backup_bytes")) == (0, kept)
    blockyard.set_limit(None, 1)
    blockyard.resume("weights")
    assert [block.is_whole() for block in blocks] == [not discard] * 2


@isolated(**SIMULATED)
def test_a_tag_forgets_a_pool_that_has_ended():
    pool = new_pool(0, backing=1)
    add_to_tag("graph", 0, pool)
    block = Block(MIB, pool=pool)
    blockyard.pause("graph")
    _native.check(_native.library().blockyard_pool_release(None, 0, ctypes.c_uint64(pool)))
    blockyard.resume("graph")
    assert block.is_whole()
    block.free()
    blockyard.empty_cache(0)
    assert _tags.tagged_pools() == {}


@isolated(**SIMULATED)
def test_a_disk_backup_restores_live_blocks_and_leaves_no_file():
    moved, freed = moved_block()
    small = Block(7, device=1)
    files = len(os.listdir("/proc/self/fd"))
    with tempfile.TemporaryDirectory() as folder:
        plan = {moved.pool: Backup.DISK, small.pool: Backup.DISK}
        _pausing.pause_pools(plan, Disk(folder, chunk_bytes=7 * MIB))
        assert reserved() == total("backup_bytes") == 0
        freed.free()
        blockyard.resume()
        assert os.listdir(folder) == []
    assert moved.is_whole()
    assert small.is_whole()
    assert len(os.listdir("/proc/self/fd")) == files


@isolated(**SIMULATED)
def test_the_backup_of_any_part_of_a_block_can_be_read():
    def read(block, start, stop):
        pieces = _tags.backup_of(block.pointer + start, stop - start)
        return b"".join(ctypes.string_at(*piece) for piece in pieces)

    moved, plain = moved_block()
    assert read(plain, 0, 10) == b""
    blockyard.pause()
    for block, start, stop in [
        (moved, 0, 60 * MIB - 5),
        (moved, 39 * MIB, 41 * MIB),
        (plain, 3, 9),
    ]:
        assert read(block, start, stop) == block.contents[start:stop]
    with pytest.raises(blockyard.InvalidArgumentError, match="past the end"):
        read(plain, 1, 32 * MIB + 1)
    blockyard.resume()
    plain.free()
    # Its successor at that address must not be shown what the block held.
    assert read(Block(32 * MIB), 0, 10) == b""
