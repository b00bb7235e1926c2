"""What a Dask worker has loaded, and whom it reaches. It is sent there as text, and stands alone.

It imports nothing but the binding that a worker on tls+ucx:// would load at its first transfer.
"""

import asyncio
import os
import platform
import re
import socket
import sys
from types import ModuleType
from typing import Any, Dict, List, Optional

ECHO_BYTES = 1 << 20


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
        fields["ucx_failure"] = sys.modules["ucx_dask.lane"].first_failure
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


def _worker(address: str) -> Any:
    everyone = sys.modules["distributed"].Worker._instances
    return next(worker for worker in everyone if worker.address == address)


async def _echo(worker: Any, peer: str, patience: float) -> Optional[str]:
    """Through Dask's own connections, and with no task."""
    data = os.urandom(ECHO_BYTES)
    try:
        call = worker.rpc(peer).echo(data=sys.modules["distributed.protocol"].to_serialize(data))
        return None if await asyncio.wait_for(call, patience) == data else "the data changed"
    except asyncio.TimeoutError:
        return f"no answer in {patience:.0f} s"
    except Exception as error:
        return str(error) or repr(error)


def start_echoes(address: str, peers: List[str], patience: float) -> None:
    """Dask awaits only a function that it was sent as a coroutine, which text is not."""

    async def errors() -> Dict[str, str]:
        found = await asyncio.gather(*(_echo(worker, peer, patience) for peer in peers))
        return {peer: error for peer, error in zip(peers, found) if error}

    worker = _worker(address)
    worker.ucx_check_echoes = asyncio.ensure_future(errors())


def echoes(address: str) -> Optional[Dict[str, str]]:
    """None until they have ended."""
    fields = vars(_worker(address))
    return fields.pop("ucx_check_echoes").result() if fields["ucx_check_echoes"].done() else None
