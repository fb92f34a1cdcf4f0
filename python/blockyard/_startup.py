"""Applies each plug-in as soon as its library is imported, if BLOCKYARD_ENABLE says so."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from blockyard._errors import InvalidArgumentError, MissingLibraryError, NoDriverError
from blockyard._libraries import LIBRARIES

VARIABLE = "BLOCKYARD_ENABLE"


def parse(value: str) -> list[str]:
    """The plug-ins that a value of the variable turns on."""
    words = [word.strip() for word in value.lower().split(",") if word.strip()]
    if words in ([], ["0"], ["false"], ["off"], ["no"]):
        return []
    if words in (["1"], ["true"], ["on"], ["yes"]):
        return list(LIBRARIES)
    if not set(words) <= set(LIBRARIES):
        raise InvalidArgumentError(
            f"{VARIABLE} is {value!r}, but must be 1, 0 or a list of: {', '.join(LIBRARIES)}"
        )
    return list(dict.fromkeys(words))


def activate() -> None:
    """Runs while the interpreter starts, perhaps twice."""
    if any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        return
    try:
        keys = parse(os.environ.get(VARIABLE, ""))
    except InvalidArgumentError as error:
        print(f"blockyard is off: {error}", file=sys.stderr)
        keys = []
    watcher = _Watcher(keys)
    sys.meta_path.insert(0, watcher)
    watcher.install_ready()


class _Watcher:
    """A finder that leaves the finding to the others, and notes when a module has run."""

    def __init__(self, keys: list[str]) -> None:
        # A plug-in that imports its library is not ready when that import ends, so watch both.
        self._waiting = {key: (LIBRARIES[key].module, f"blockyard.{key}") for key in keys}
        self._watched = {name for names in self._waiting.values() for name in names}
        self._finding: set[str] = set()
        self.running: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Other finders delegate in the same way; numba-cuda's does.
        if name not in self._watched or name in self._finding:
            return None
        self._finding.add(name)
        try:
            for finder in list(sys.meta_path):
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._finding.discard(name)

    def install_ready(self) -> None:
        for key, names in list(self._waiting.items()):
            is_ready = names[0] in sys.modules and self.running.isdisjoint(names)
            if is_ready and self._waiting.pop(key, None) is not None:
                _install(key)


class _Loader:
    def __init__(self, loader: Any, watcher: _Watcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        self._watcher.running.add(name)
        try:
            self._loader.exec_module(module)
        finally:
            self._watcher.running.discard(name)
        self._watcher.install_ready()


def _install(key: str) -> None:
    try:
        plug_in = importlib.import_module(f"blockyard.{key}")
        getattr(plug_in, "_install_at_import", plug_in.install)()
    except (MissingLibraryError, NoDriverError) as error:
        # Such as a build of the library for CPUs, which the program may be content with.
        warnings.warn(f"blockyard is off for {LIBRARIES[key].title}: {error}", stacklevel=1)
