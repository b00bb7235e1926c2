"""Echoes from GPU memory, and echoes again to find out why that failed or went slowly."""

import contextlib
import time
from dataclasses import replace
from typing import Dict, Mapping, Optional, Sequence

from ..facts import transports
from ..facts.link import CUDA, HOST, GpuEcho
from ..facts.node import CudaDevices, NodeFacts
from ..worker.protocol import PING
from . import cures, transfer
from .transfer import LinkConfig, Socket, TransferFailure

# Large enough that the route shows in the time. A slow link gets the smaller one only.
TIMED_SIZES, SLOW, ROUND_TRIPS = (1 << 20, 8 << 20), 0.05, 2
HOPELESS = 1.0
# A driver that hangs must leave time for what comes after it.
SHARE_OF_TIME = 0.5
VISIBLE = "CUDA_VISIBLE_DEVICES"


def second_gpu(devices: Optional[CudaDevices], environ: Mapping[str, str]) -> Dict[str, str]:
    """Returns the settings under which the job's second GPU comes first, if it has one."""
    if not devices or (count := len(devices.names)) < 2:
        return {}
    given = environ.get(VISIBLE, ",".join(map(str, range(count)))).split(",")[:count]
    return {VISIBLE: ",".join(given[1:] + given[:1])}


def config_on_gpu(config: LinkConfig, devices: CudaDevices) -> LinkConfig:
    """Gives the sender the job's first GPU, and the listener its second if there is one."""
    config = config._replace(memory=CUDA, listeners_memory=CUDA)
    if settings := second_gpu(devices, config.environ):
        return config._replace(listeners_settings=settings)
    if devices.exclusive:
        # The check would otherwise find the GPU busy with its own other end.
        return config._replace(
            listeners_memory=HOST, listeners_settings=config.binding.without_thread
        )
    return config


def _within_share(config: LinkConfig) -> LinkConfig:
    now = time.monotonic()
    return config._replace(deadline=now + (config.deadline - now) * SHARE_OF_TIME)


def _echo(
    config: LinkConfig, blank: GpuEcho, addresses: Sequence[str], far: Optional[Socket] = None
) -> GpuEcho:
    try:
        with contextlib.ExitStack() as held:
            link, listener = transfer.ends(_within_share(config), held, far)
            moved = link.echo(listener, addresses)
            for size in (size for size in TIMED_SIZES if size <= moved.bytes * 8):
                (seconds,) = link.time(PING, [(size, ROUND_TRIPS)])
                # The first may have met another process's turn on the core.
                if SLOW < seconds < HOPELESS:
                    seconds = min(seconds, *link.time(PING, [(size, ROUND_TRIPS)]))
                blank = replace(blank, timed_bytes=size, seconds=seconds)
                if seconds > SLOW:
                    break
    except TransferFailure as failure:
        return replace(blank, error=str(failure), data_changed=failure.data_changed)
    return replace(blank, bytes=moved.bytes, transports=moved.transports, route=link.gpu_route)


def _with_culprits(node: NodeFacts, config: LinkConfig, slow: GpuEcho, address: str) -> GpuEcho:
    cured = []

    def is_direct(unset: Dict[str, Optional[str]]) -> bool:
        echo = _echo(config.changed({**unset, **slow.settings}), slow, [address])
        if echo.error or echo.route != transports.CUDA_IPC or echo.timed_bytes < slow.timed_bytes:
            return False
        cured.append(echo)
        return True

    culprits = cures.culprits(node.environment, is_direct)
    rates = [echo.timed_bytes / echo.seconds for echo in cured if echo.seconds]
    return replace(slow, culprits=culprits, cured_bytes_per_second=max(rates, default=None))


def within_host(node: NodeFacts, config: LinkConfig, address: str) -> GpuEcho:
    assert node.cuda
    config = config_on_gpu(config, node.cuda)
    blank = GpuEcho(node.host, node.host, peer_memory=config.listeners_memory)
    echo = _echo(config, blank, [address])
    cure = config.binding.without_thread
    can_copy = transports.matching("cuda_copy", node.usable)
    if echo.error and cure and can_copy and not cure.items() <= config.environ.items():
        if echo.hindrance() is None and not echo.data_changed:
            config = config.changed(cure)
            cured = _echo(config, replace(blank, settings=cure, uncured=echo.error), [address])
            echo = echo if cured.error else cured
    if echo.route == transports.HOST_COPY and echo.peer_memory == CUDA:
        return _with_culprits(node, config, echo, address)
    return echo


def to_peer(
    node: NodeFacts, config: LinkConfig, peer: str, addresses: Sequence[str], far: Socket
) -> GpuEcho:
    return _echo(config._replace(memory=CUDA), GpuEcho(node.host, peer), addresses, far)
