"""Has JAX take its device memory from blockyard. See docs/jax.md."""

import functools
import importlib
import os
import warnings
from collections.abc import Callable
from typing import Any

from blockyard import _libraries
from blockyard._errors import Error, MissingLibraryError
from blockyard.jax import _checks, _client, _figures

__all__ = ["describe", "install"]

_installed = False


def install() -> None:
    """Makes blockyard the allocator of JAX's CUDA back end, which must not have started.

    It does not touch the GPU, and calling it again is harmless. If blockyard cannot serve this
    JAX, it raises blockyard.Error and changes nothing. What can be seen only as the back end
    starts gives a warning then, and JAX keeps its own allocator.
    """
    global _installed
    jax = _libraries.require("jax")
    if _installed:
        return
    _check(jax)
    module: Any = importlib.import_module(_checks.CLIENT_MODULE)
    module.make_c_api_client = _with_blockyard(module.make_c_api_client)
    _installed = True


def describe() -> str:
    """Says which allocator JAX would use. It installs nothing."""
    jax = _libraries.require("jax")
    try:
        if not _installed:
            _check(jax)
    except Error as error:
        return f"{jax.__version__} will keep its own allocator\n{error}"
    return f"{jax.__version__} will use blockyard"


def _install_at_import() -> None:
    """For `blockyard run`, under which every program must still start."""
    try:
        install()
    except MissingLibraryError:
        raise
    except Error as error:
        _stay_out(error)


def _check(jax: Any) -> None:
    _checks.check_installation(jax)
    _checks.check_not_started()
    _checks.check_choices({"allocator": os.environ.get(_checks.ALLOCATOR_VARIABLE, "default")})


def _stay_out(error: Exception) -> None:
    warnings.warn(f"blockyard is off for JAX: {error}", stacklevel=1)


def _with_blockyard(make_client: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_client)
    def make(plugin_name: str, options: Any = None, *args: Any, **kwargs: Any) -> Any:
        def make_with(chosen: Any) -> Any:
            return make_client(plugin_name, chosen, *args, **kwargs)

        if plugin_name != "cuda":
            return make_with(options)
        try:
            _checks.check_choices(options or {})
            client, accounts = _client.start(make_with, options or {})
        except Exception as error:  # JAX's own way may still work, or else says why not.
            _stay_out(error)
        else:
            _figures.complete(client, accounts)
            return client
        return make_with(options)

    return make
