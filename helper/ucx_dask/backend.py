"""Dask loads this for the scheme tls+ucx. Loading it changes nothing else in the process."""

from typing import Any

import distributed
from distributed.comm.tcp import TLSBackend
from packaging.version import Version

OLDEST_DASK = "2024.7.1"

if Version(distributed.__version__).release < Version(OLDEST_DASK).release:
    raise ImportError(
        f"tls+ucx:// needs distributed {OLDEST_DASK} or later, and this is "
        f"{distributed.__version__}. Upgrade Dask, or load the module of py-ucxx+dask."
    )

from .connections import Connector, Listener  # noqa: E402


class Backend(TLSBackend):
    def get_connector(self) -> Connector:
        return Connector()

    def get_listener(self, loc: str, handle_comm: Any, deserialize: bool, **more: Any) -> Listener:
        return Listener(loc, handle_comm, deserialize, **more)
