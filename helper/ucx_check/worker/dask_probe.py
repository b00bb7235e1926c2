"""What a Dask worker has loaded. This file's text is sent to it, so it stands alone.

It imports nothing but the binding that a worker on tls+ucx:// would load at its first transfer.
"""

import os
import platform
import re
import socket
import sys
from types import ModuleType
from typing import Dict, Optional


def derived_settings(backend: Optional[ModuleType]) -> Optional[Dict[str, str]]:
    """Dask has no public way to ask. Both backends have had this one since 2022."""
    prepare = getattr(backend, "_prepare_ucx_config", None)
    if not prepare:
        return None
    options, variables = prepare()
    named = {**variables, **{"UCX_" + name: value for name, value in options.items()}}
    return {name: str(value) for name, value in named.items()}


def describe(backends: Dict[str, str]) -> Dict[str, object]:
    """Fields of a DaskWorker. `backends` has the module of Dask's backend for each binding."""
    fields: Dict[str, object] = {
        "host": socket.gethostname(),
        "python": platform.python_version(),
        "distributed": sys.modules["distributed"].__version__,
    }
    # Dask's backends import their binding under the binding's name, on first use.
    loaded = {name: sys.modules.get(backend) for name, backend in backends.items()}
    loaded = {name: backend for name, backend in loaded.items() if getattr(backend, name, None)}
    if "ucx_dask.adapters" in sys.modules:
        loaded = {sys.modules["ucx_dask.adapters"].load().binding: None}
    for name, backend in loaded.items():
        with open("/proc/self/maps", "rb") as maps:
            paths = re.findall(rb"(?m) (/.*/libuc[ptsm](?:-\w+)?\.so[.\d]*)$", maps.read())
        own = {k: v for k, v in os.environ.items() if k.startswith(("UCX_", "UCXPY_"))}
        fields.update(
            binding=name,
            binding_version=getattr(sys.modules[name], "__version__", None),
            ucx_version=".".join(map(str, sys.modules[name].get_ucx_version())),
            libraries=sorted(set(map(os.fsdecode, paths))),
            settings={**(derived_settings(backend) or {}), **own},
        )
    return fields
