"""This is tls+ucx://, a protocol for Dask: its own TLS, with large frames sent through UCX.

Dask finds it by its entry point. This module imports nothing, so that any client can name it.
"""

from typing import Any, Dict

__version__ = "0.4.0"
__all__ = ["status", "traffic"]


def status() -> Dict[str, Any]:
    """Returns this process's route to each peer, its bytes and its UCX. Give it to `client.run`.

    The reference lists the keys.
    """
    from . import report

    return report.of_this_process()


def traffic() -> Dict[str, int]:
    """Returns the bytes that this process has sent, by route. Give it to `client.run`."""
    from . import engine

    return engine.total_traffic().sent
