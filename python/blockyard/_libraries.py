"""The libraries that blockyard has a plug-in for."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from blockyard._errors import MissingLibraryError


class Library(NamedTuple):
    title: str
    module: str  # Whose import means that the program uses the library.
    package: str  # What to install.


# The plug-in of each is the module blockyard.<key>, which has an install().
LIBRARIES = {
    "torch": Library("PyTorch", "torch", "torch"),
    "jax": Library("JAX", "jax", "'jax[cuda13]'  # or 'jax[cuda12]'"),
    "cupy": Library("CuPy", "cupy", "cupy-cuda13x  # or cupy-cuda12x"),
    "numba": Library("Numba", "numba.cuda", "numba-cuda"),
    "onnxruntime": Library("ONNX Runtime", "onnxruntime", "onnxruntime-gpu"),
}

_required: set[str] = set()
_on_new_library: list[Callable[[], None]] = []


def require(key: str) -> ModuleType:
    """Imports a library, or says what to install."""
    library = LIBRARIES[key]
    try:
        module = importlib.import_module(library.module)
    except ModuleNotFoundError as error:
        raise missing(key, str(error)) from error
    if key not in _required:
        _required.add(key)
        for callback in _on_new_library:
            callback()
    return module


def is_only(key: str) -> bool:
    """Whether no other plug-in has required its library."""
    return _required <= {key}


def call_on_new_library(callback: Callable[[], None]) -> None:
    _on_new_library.append(callback)


def missing(key: str, cause: str) -> MissingLibraryError:
    library = LIBRARIES[key]
    return MissingLibraryError(
        f"blockyard.{key} needs {library.title}: {cause}. Run: pip install {library.package}"
    )
