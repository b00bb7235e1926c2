"""What a Dask worker has loaded. This file's text is sent to it, so it stands alone.

It imports nothing that could change the worker: neither a binding nor Dask's backend.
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
    # A backend imports its binding under the binding's name, on first use.
    for name, backend in backends.items():
        binding = getattr(sys.modules.get(backend), name, None)
        if binding:
            with open("/proc/self/maps", "rb") as maps:
                paths = re.findall(rb"(?m) (/.*/libuc[ptsm](?:-\w+)?\.so[.\d]*)$", maps.read())
            own = {k: v for k, v in os.environ.items() if k.startswith(("UCX_", "UCXPY_"))}
            fields.update(
                binding=name,
                binding_version=getattr(binding, "__version__", None),
                ucx_version=".".join(map(str, binding.get_ucx_version())),
                libraries=sorted(set(map(os.fsdecode, paths))),
                settings={**(derived_settings(sys.modules[backend]) or {}), **own},
            )
    return fields
