"""tls+ucx://, a protocol for Dask: its own TLS, with large frames between workers sent by UCX.

Dask finds it by its entry point. This module imports nothing, so that any client can name it.
"""

from typing import Dict

__version__ = "0.3.0"
__all__ = ["traffic"]

bytes_sent = {"ucx": 0, "tls": 0}


def traffic() -> Dict[str, int]:
    """The bytes that this process has sent, each way. Give it to `client.run`."""
    return dict(bytes_sent)
