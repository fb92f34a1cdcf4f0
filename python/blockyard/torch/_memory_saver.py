"""Serves programs that were written for torch_memory_saver, whose hooks never see our memory.

The real package is imported as usual. Its public class hands every call to an object that it
makes on first use, and this supplies that object.
"""

import contextlib
import ctypes
import dataclasses
import functools
import os
import sys
import threading
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blockyard import _native, _pausing, _tags
from blockyard._arguments import as_size
from blockyard._disk_backup import Disk
from blockyard._errors import Error, InvalidArgumentError
from blockyard._memory import empty_cache
from blockyard._tags import Backup, Pool, Tag
from blockyard.torch._regions import Regions

_PACKAGE = "torch_memory_saver"
_INNER_CLASS = "_TorchMemorySaverImpl"


def watch(regions: Regions) -> None:
    """Acts on the package, whether the program has imported it yet or not."""
    # With these two, a program's tensors have a tag before it imports anything.
    if _preloaded_path() and (config := _Config.from_environment()).is_on:
        regions.start(config.name)
        _tags.set_default(config.tag())
    watcher = _Watcher(regions)
    watcher.look()
    sys.meta_path.insert(0, watcher)


class _Watcher:
    """A finder that finds nothing. The package imports more after it has defined that class."""

    def __init__(self, regions: Regions) -> None:
        self._make = functools.partial(_Saver, regions)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith(f"{_PACKAGE}."):
            self.look()

    def look(self) -> None:
        package = sys.modules.get(_PACKAGE)
        if package is None:
            return
        if not any(Path(folder, "entrypoint.py").exists() for folder in package.__path__):
            raise Error(f"blockyard cannot serve this {_PACKAGE}; install 0.0.9 or later")
        module = sys.modules.get(f"{_PACKAGE}.entrypoint")
        if getattr(module, _INNER_CLASS, self._make) is self._make:
            return
        if getattr(getattr(package, _PACKAGE, None), "_impl", None) is not None:
            raise Error(f"{_PACKAGE} is already in use; install blockyard before that")
        setattr(module, _INNER_CLASS, self._make)


def _preloaded_path() -> str | None:
    paths = os.environ.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    return next((path for path in paths if _PACKAGE in path), None)


def _flag(variable: str) -> bool:
    value = os.environ.get(variable, "0")
    if value.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise InvalidArgumentError(f"{variable} is {value!r}, but must be 1 or 0")
    return value.lower() in ("1", "true", "yes")


@dataclasses.dataclass(frozen=True)
class _Config:
    """What a thread's new tensors get."""

    name: str
    is_on: bool
    to_host: bool
    to_disk: bool
    # Our backup is mapped, pinned, and unmapped when it goes, so it does for both kinds.
    host_kind: str

    def __post_init__(self) -> None:
        if self.host_kind not in ("pinned", "mmap"):
            raise InvalidArgumentError(
                f"the CPU backup backend is {self.host_kind!r}, but must be pinned or mmap"
            )

    @classmethod
    def from_environment(cls) -> "_Config":
        return cls(
            name="default",
            is_on=_flag("TMS_INIT_ENABLE"),
            to_host=_flag("TMS_INIT_ENABLE_CPU_BACKUP"),
            to_disk=_flag("TMS_INIT_ENABLE_DISK_BACKUP"),
            host_kind=os.environ.get("TMS_INIT_CPU_BACKUP_BACKEND") or "pinned",
        )

    def tag(self) -> Tag | None:
        if not self.is_on:
            return None
        if self.to_host and self.to_disk:
            raise InvalidArgumentError(f"tag {self.name!r} cannot have a CPU and a disk backup")
        backup = Backup.HOST if self.to_host else Backup.DISK if self.to_disk else Backup.NONE
        return Tag(self.name, backup)


class _Library:
    """Stands for the package's C library, which trainers such as slime call directly.

    If the real one is preloaded, it hears of everything too, and so goes on pausing what other
    code than PyTorch gets from cudaMalloc.
    """

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        path = _preloaded_path()
        self._real = _native.load(Path(path)) if path else None
        self._initial = _Config.from_environment()
        self._thread = threading.local()
        self._retains = _flag("TMS_RETAIN_CPU_BACKUP")
        chunk = os.environ.get("TMS_DISK_BACKUP_CHUNK_MB") or str(Disk().chunk_bytes >> 20)
        if not chunk.isdecimal() or int(chunk) == 0:
            raise InvalidArgumentError(f"TMS_DISK_BACKUP_CHUNK_MB is {chunk!r}, which is no size")
        self._disk = Disk(os.environ.get("TMS_DISK_BACKUP_DIR") or None, int(chunk) << 20)

    @property
    def config(self) -> _Config:
        return getattr(self._thread, "config", self._initial)

    @contextlib.contextmanager
    def changed(self, **changes: Any) -> Iterator[None]:
        earlier = self.config
        config = dataclasses.replace(earlier, **changes)
        self._regions.start(config.name)
        with _tags.using(config.tag()):
            self._remember(config)
            try:
                yield
            finally:
                self._remember(earlier)

    def tms_get_interesting_region(self) -> bool:
        return self.config.is_on

    def tms_set_interesting_region(self, value: bool) -> None:
        self._change(is_on=bool(value))

    def tms_get_current_tag(self) -> bytes:
        return _native.encode(self.config.name)

    def tms_set_current_tag(self, name: bytes) -> None:
        self._change(name=name.decode())

    def tms_get_enable_cpu_backup(self) -> bool:
        return self.config.to_host

    def tms_set_enable_cpu_backup(self, value: bool) -> None:
        self._change(to_host=bool(value))

    def tms_get_enable_disk_backup(self) -> bool:
        return self.config.to_disk

    def tms_set_enable_disk_backup(self, value: bool) -> None:
        self._change(to_disk=bool(value))

    def tms_get_cpu_backup_backend(self) -> bytes:
        return self.config.host_kind.encode()

    def tms_set_cpu_backup_backend(self, kind: bytes) -> None:
        self._change(host_kind=kind.decode())

    def tms_get_retain_cpu_backup(self) -> bool:
        return self._retains

    def tms_set_retain_cpu_backup(self, value: bool) -> None:
        self._retains = bool(value)
        self._tell("tms_set_retain_cpu_backup", self._retains)

    def tms_set_disk_backup_dir(self, folder: bytes) -> None:
        self._disk = self._disk._replace(folder=os.fsdecode(folder))
        self._tell("tms_set_disk_backup_dir", folder)

    def set_memory_margin_bytes(self, nbytes: int) -> None:
        _tags.set_margin(as_size("memory_margin_bytes", nbytes))
        self._tell("set_memory_margin_bytes", ctypes.c_uint64(nbytes))

    def tms_pause(self, name: bytes | None) -> None:
        plan = _plan_for(name)
        if Backup.DISK in plan.values() and self._disk.folder:
            os.makedirs(self._disk.folder, exist_ok=True)
        _pausing.pause_pools(plan, self._disk)
        self._tell("tms_pause", name)

    def tms_resume(self, name: bytes | None) -> None:
        plan = _plan_for(name)
        _pausing.resume_pools(list(plan))
        self._tell("tms_resume", name)
        if not self._retains and set(plan.values()) - {Backup.NONE}:
            empty_cache(_native.HOST)

    def _change(self, **changes: Any) -> None:
        config = dataclasses.replace(self.config, **changes)
        self._regions.start(config.name)
        _tags.set_for_thread(config.tag())
        self._remember(config)

    def _remember(self, config: _Config) -> None:
        self._thread.config = config
        self._tell("tms_set_current_tag", _native.encode(config.name))
        self._tell("tms_set_interesting_region", config.is_on)
        self._tell("tms_set_enable_cpu_backup", config.to_host)
        self._tell("tms_set_enable_disk_backup", config.to_disk)
        self._tell("tms_set_cpu_backup_backend", config.host_kind.encode())

    def _tell(self, name: str, argument: object) -> None:
        # An older release lacks some of the functions.
        if function := getattr(self._real, name, None):
            function(argument)


def _plan_for(name: bytes | None) -> dict[Pool, Backup]:
    """No name means every tag, and leaves other memory alone. An unknown one means nothing."""
    tagged = _tags.tagged_pools().items()
    return {pool: tag.backup for pool, tag in tagged if not name or tag.name == name.decode()}


class _Saver:
    """Has the methods of the package's inner class. Both hook modes are served alike."""

    _is_xpu = False

    def __init__(self, regions: Regions, hook_mode: str = "preload") -> None:
        if hook_mode not in ("preload", "torch"):
            raise InvalidArgumentError(f"hook_mode is {hook_mode!r}, but must be preload or torch")
        self._torch = regions.torch
        if hook_mode == "preload" and _flag("TMS_INIT_ENABLE") and not _preloaded_path():
            raise Error(f"TMS_INIT_ENABLE has no effect, as LD_PRELOAD does not name {_PACKAGE}")
        self._hook_mode = hook_mode
        self._library = _Library(regions)
        self._binary_wrapper = types.SimpleNamespace(cdll=self._library)

    def region(
        self,
        tag: str,
        enable_cpu_backup: bool,
        enable_disk_backup: bool = False,
        cpu_backup_backend: str | None = None,
    ) -> contextlib.AbstractContextManager[None]:
        return self._library.changed(
            name=tag,
            is_on=True,
            to_host=bool(enable_cpu_backup),
            to_disk=bool(enable_disk_backup),
            host_kind=cpu_backup_backend or self._library.config.host_kind,
        )

    _with_region_config = region

    @contextlib.contextmanager
    def cuda_graph(
        self, cuda_graph: Any, pool: Any, stream: Any, capture_error_mode: str, **region: Any
    ) -> Iterator[None]:
        capture = self._torch.cuda.graph(
            cuda_graph, pool=pool, stream=stream, capture_error_mode=capture_error_mode
        )
        with self.region(**region), capture:
            yield

    @contextlib.contextmanager
    def disable(self) -> Iterator[None]:
        if not self._library.config.is_on:
            raise Error(f"{_PACKAGE}.disable() was called outside any region")
        try:
            with self._library.changed(is_on=False):
                yield
        finally:
            # Programs count on the memory of this stretch's temporaries going back.
            for pool in (_native.POOL_DEFAULT, _native.POOL_LEGACY):
                empty_cache(self._torch.cuda.current_device(), pool=pool)

    def pause(self, tag: str | None) -> None:
        self._library.tms_pause(_native.encode(tag) if tag else None)

    def resume(self, tag: str | None) -> None:
        self._library.tms_resume(_native.encode(tag) if tag else None)

    def get_cpu_backup(self, x: Any, zero_copy: bool = False) -> Any:
        if not (x.is_cuda and x.is_contiguous()):
            raise InvalidArgumentError("get_cpu_backup needs a contiguous CUDA tensor")
        torch = self._torch
        if x.nbytes == 0:
            return torch.empty(x.shape, dtype=x.dtype, device="cpu")
        pieces = [
            torch.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype=torch.uint8)
            for address, nbytes in _tags.backup_of(x.data_ptr(), x.nbytes)
        ]
        if not pieces:
            return None
        whole = pieces[0] if zero_copy and len(pieces) == 1 else torch.cat(pieces)
        return whole.view(x.dtype).view(x.shape)
