"""Pauses and resumes several pools as one: either all of them change, or none does."""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from blockyard import _native, _tags
from blockyard._disk_backup import Disk, DiskBackup
from blockyard._errors import Error, InvalidArgumentError
from blockyard._memory import empty_cache, snapshot, stat
from blockyard._tags import Backup, Pool, Tag

_lock = threading.RLock()
# The paused pools of which the library keeps no contents, each with its file if it has one.
_emptied: dict[Pool, DiskBackup | None] = {}


def pause(tag: str | None = None, discard: bool = False) -> None:
    """Gives the device memory of `tag`, or else all of it, back to the driver.

    Addresses stay, and so do contents unless `discard` is set. Nothing may use the memory until
    it is resumed. If this raises, nothing has been paused or lost.
    """
    backup = Backup.NONE if discard else Backup.HOST
    with _lock:
        pause_pools(dict.fromkeys(_all_pools() if tag is None else _pools_of(tag), backup))


def resume(tag: str | None = None) -> None:
    """Undoes pause(). If this raises, all is still paused and whole, and it may be repeated."""
    with _lock:
        resume_pools(_paused_pools() if tag is None else _pools_of(tag))


def pause_pools(plan: Mapping[Pool, Backup], disk: Disk | None = None) -> None:
    with _changing() as undo:
        awake = [pool for pool in plan if not pool.is_paused()]
        # A discard cannot be undone, so it comes after all that is likely to fail.
        awake.sort(key=lambda pool: plan[pool] is Backup.NONE)
        for pool in awake if len(awake) > 1 else ():
            with _naming(pool):
                pool.check_may_pause()
        for pool in awake:
            with _naming(pool):
                if plan[pool] is Backup.DISK:
                    pool.check_may_pause()
                    _emptied[pool] = DiskBackup(pool, disk or Disk())
                elif plan[pool] is Backup.NONE:
                    _emptied[pool] = None
            undo.callback(_wake, pool)
            _sleep(pool)


def resume_pools(pools: list[Pool]) -> None:
    with _changing() as undo:
        for pool in filter(Pool.is_paused, pools):
            undo.callback(_sleep, pool)
            _wake(pool)


@contextlib.contextmanager
def _changing() -> Iterator[contextlib.ExitStack]:
    """Gives a stack of the steps to take if the change fails."""
    with _lock:
        _forget_awake()
        try:
            with contextlib.ExitStack() as undo:
                yield undo
                undo.pop_all()
        finally:
            _forget_awake()


def _forget_awake() -> None:
    for pool in [pool for pool in _emptied if not pool.is_paused()]:
        if file := _emptied.pop(pool):
            file.close()


def _sleep(pool: Pool) -> None:
    with _naming(pool):
        _native.call("pool_pause", *pool, int(pool in _emptied))


def _wake(pool: Pool) -> None:
    if not pool.is_paused():
        return
    with _naming(pool):
        _native.call("pool_resume", *pool)
        if file := _emptied.get(pool):
            try:
                file.restore()
            except BaseException:
                _sleep(pool)  # Only the file has the contents.
                raise


@contextlib.contextmanager
def _naming(pool: Pool) -> Iterator[None]:
    try:
        yield
    except Error as error:
        tag = _tags.tagged_pools().get(pool)
        raise type(error)(f"{_describe(tag)}: {error}") from None


def _describe(tag: Tag | None) -> str:
    return f"tag {tag.name!r}" if tag else "memory with no tag"


def _pools_of(name: str) -> list[Pool]:
    if name not in (names := _tags.names()):
        known = ", ".join(map(repr, sorted(names))) or "none"
        raise InvalidArgumentError(f"no region has had the tag {name!r}; the tags are: {known}")
    return [pool for pool, tag in _tags.tagged_pools().items() if tag.name == name]


def _listed_pools() -> Iterator[tuple[Pool, str]]:
    """Every pool of device memory, with its backing."""
    for device in snapshot()["devices"]:
        if device["device"] != _native.HOST:
            yield from ((Pool(device["device"], p["id"]), p["backing"]) for p in device["pools"])


def _paused_pools() -> list[Pool]:
    return [pool for pool, _ in _listed_pools() if pool.is_paused()]


def _all_pools() -> list[Pool]:
    """Leaves out the pools of segments that hold nothing but cached memory, and empties them."""
    pools = []
    for pool, backing in _listed_pools():
        if backing == "segments":
            empty_cache(pool.device, pool=pool.id)
            if stat("reserved_bytes.all.current", pool.device, pool=pool.id) == 0:
                continue
        pools.append(pool)
    return pools
