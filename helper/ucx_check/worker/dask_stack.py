"""Describes the installed Dask, and finds which of its protocols lead to the binding."""

import importlib
import sys
import warnings
from types import ModuleType
from typing import Dict, Optional, Tuple

import dask
import distributed
from distributed.comm.registry import get_backend
from distributed.protocol import pickle

from .. import __version__
from ..bindings import BINDINGS, Binding
from ..facts.dask import TLS_UCX, Stack
from .channel import Channel, error_text
from .protocol import UseBinding


def _own_backend(binding: Binding) -> Tuple[Optional[str], Optional[ModuleType]]:
    """Returns the scheme and the module of Dask's own backend for the binding, if any.

    With some releases of distributed, ucx:// is the other binding's, or only raises an error.
    """
    for scheme in binding.dask_protocols:
        try:
            module = sys.modules[type(get_backend(scheme)).__module__]
        except (ValueError, ImportError):
            continue
        if module.__name__ == binding.dask_backend and hasattr(module, "init_once"):
            return scheme, module
    return None, None


def _derived_settings(backend: ModuleType) -> Optional[Dict[str, str]]:
    """Returns the UCX variables that the backend derives from Dask's configuration.

    Dask has no public way to ask. Both backends have had this private function since 2022.
    """
    prepare = getattr(backend, "_prepare_ucx_config", None)
    if not prepare:
        return None
    options, variables = prepare()
    named = {**variables, **{"UCX_" + name: value for name, value in options.items()}}
    return {name: str(value) for name, value in named.items()}


def _tls_ucx_error() -> Optional[str]:
    try:
        get_backend(TLS_UCX)
        if (version := sys.modules["ucx_dask"].__version__) != __version__:
            return f"it is of release {version}, and this check of {__version__}"
        importlib.import_module("ucx_dask.adapters").load()
    except ValueError:
        return "it is not installed"
    except ImportError as error:
        return str(error)
    return None


def _key_error() -> Optional[str]:
    """Returns what is wrong with the user's key. It makes none, as it may run in an install."""
    keys = importlib.import_module("ucx_dask.keys")
    try:
        keys.check_privacy(keys.path())
        if keys.path().exists():
            keys.context(keys.path(), False)
    except (keys.BadKey, OSError) as error:
        return str(error)
    return None


def _pickle_error() -> Optional[str]:
    try:
        pickle.loads(pickle.dumps(lambda number: number + 1))(1)
    except Exception as error:
        return error_text(error)
    return None


def _describe(binding: Binding) -> Stack:
    scheme, module = _own_backend(binding)
    stack = Stack(dask.__version__, distributed.__version__, scheme, "", None, scheme)
    if module:
        package = sys.modules[module.__name__.partition(".")[0]]
        is_own = package is distributed
        stack.backend = (
            "its own backend" if is_own else f"{package.__name__} {package.__version__}"
        )
        stack.settings = _derived_settings(module)
        stack.multi_buffer = hasattr(module, "multi_buffer") and (
            module.get_ucx_config("multi-buffer", False) is True
        )
    stack.tls_ucx_error, stack.pickle_error = _tls_ucx_error(), _pickle_error()
    if not stack.tls_ucx_error:
        stack.protocol, stack.backend = TLS_UCX, f"ucx_dask {sys.modules['ucx_dask'].__version__}"
        stack.key_error = _key_error()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stack.default_host = distributed.utils.get_ip()
    return stack


def dask_stack(channel: Channel) -> None:
    channel.answer(_describe(BINDINGS[channel.request(UseBinding).module]))
