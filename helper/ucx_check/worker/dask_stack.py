"""The Dask that is installed, and which of its protocols lead to the binding."""

import importlib
import sys
import warnings
from types import ModuleType
from typing import Optional, Tuple

import dask
import distributed
from distributed.comm.registry import get_backend
from distributed.protocol import pickle

from ..bindings import Binding
from ..facts.dask import TLS_UCX, Stack
from . import dask_probe
from .channel import error_text


def _own_backend(binding: Binding) -> Tuple[Optional[str], Optional[ModuleType]]:
    """ucx:// is the other binding's with some releases of distributed, or only raises an error."""
    for scheme in binding.dask_protocols:
        try:
            module = sys.modules[type(get_backend(scheme)).__module__]
        except (ValueError, ImportError):
            continue
        if module.__name__ == binding.dask_backend and hasattr(module, "init_once"):
            return scheme, module
    return None, None


def _tls_ucx_error() -> Optional[str]:
    try:
        get_backend(TLS_UCX)
        importlib.import_module("ucx_dask.adapters").load()
    except ValueError:
        return "it is not installed"
    except ImportError as error:
        return str(error)
    return None


def _key_error() -> Optional[str]:
    """None is made here, since the check may be part of an install."""
    keys = importlib.import_module("ucx_dask.keys")
    try:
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


def describe(binding: Binding) -> Stack:
    scheme, module = _own_backend(binding)
    stack = Stack(dask.__version__, distributed.__version__, scheme, "", None, scheme)
    if module:
        package = sys.modules[module.__name__.partition(".")[0]]
        is_own = package is distributed
        stack.backend = (
            "its own backend" if is_own else f"{package.__name__} {package.__version__}"
        )
        stack.settings = dask_probe.derived_settings(module)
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
