"""Makes traffic on a worker for `ucx-py-check dask`, which gives these to `client.run`.

They are sent by name, so they also run on a worker that has another Python than the check.
"""

import asyncio
import os
import time
from typing import Any, Dict, List, Optional

import dask.config
from distributed.protocol import to_serialize

from . import config

ECHO_BYTES, TIMED_BYTES, TIMED_ECHOES = 1 << 20, 16 << 20, 3


async def _echo(worker: Any, peer: str, data: bytes) -> bool:
    return bool(await worker.rpc(peer).echo(data=to_serialize(data)) == data)


async def unreachable(peers: List[str], timeout: float, dask_worker: Any) -> Dict[str, str]:
    """Echoes data off each peer, with no task, and returns the errors by the peers' addresses."""

    async def error_with(peer: str) -> Optional[str]:
        try:
            echo = _echo(dask_worker, peer, os.urandom(ECHO_BYTES))
            return None if await asyncio.wait_for(echo, timeout) else "the data changed"
        except asyncio.TimeoutError:
            return f"no answer in {timeout:.0f} s"
        except Exception as error:
            return str(error) or repr(error)

    errors = await asyncio.gather(*map(error_with, peers))
    return {peer: error for peer, error in zip(peers, errors) if error}


async def bytes_per_second(peer: str, dask_worker: Any) -> float:
    """Returns the rate of the best of a few echoes off the peer, in one direction."""
    data, times = to_serialize(memoryview(os.urandom(TIMED_BYTES))), []
    for _ in range(TIMED_ECHOES):
        start = time.perf_counter()
        await dask_worker.rpc(peer).echo(data=data)
        times.append(time.perf_counter() - start)
    return 2 * TIMED_BYTES / min(times)


def has_nanny(dask_worker: Any) -> bool:
    return bool(dask_worker.nanny)


def turn_ucx_off(peers: List[str], dask_worker: Any) -> None:
    """Makes this worker's further transfers take TLS alone, for a comparison."""
    dask.config.set({config.USE_UCX: False})
    for peer in peers:
        dask_worker.rpc.remove(peer)
