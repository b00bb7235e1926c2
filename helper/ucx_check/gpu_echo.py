"""An echo from GPU memory, and the further ones that find out why it failed or went slowly."""

import time
from dataclasses import replace
from typing import Optional, Sequence

from . import transfer, transports
from .protocol import CUDA, HOST, PING, CudaDevices
from .report import GpuEcho, Report
from .transfer import Link, RemoteListener, Terms, TransferFailure

# Large enough that the route shows in the time. A slow link gets the smaller one only.
TIMED_SIZES, SLOW, ROUND_TRIPS = (1 << 20, 8 << 20), 0.05, 2
# A driver that hangs must leave time for what comes after it.
SHARE_OF_TIME = 0.5
VISIBLE = "CUDA_VISIBLE_DEVICES"


def terms_on_gpu(terms: Terms, devices: CudaDevices) -> Terms:
    """The sender takes the job's first GPU, and the listener its second if there is one."""
    terms = terms._replace(memory=CUDA, listeners_memory=CUDA)
    if (count := len(devices.names)) > 1:
        given = terms.environ.get(VISIBLE, ",".join(map(str, range(count)))).split(",")[:count]
        return terms._replace(listeners_settings={VISIBLE: ",".join(given[1:] + given[:1])})
    if devices.exclusive:
        # Or the check would find the GPU busy with its own other end.
        return terms._replace(
            listeners_memory=HOST, listeners_settings=terms.binding.without_gpu_thread
        )
    return terms


def _within_share(terms: Terms) -> Terms:
    now = time.monotonic()
    return terms._replace(deadline=now + (terms.deadline - now) * SHARE_OF_TIME)


def _echo(
    terms: Terms, blank: GpuEcho, addresses: Sequence[str], far: Optional[RemoteListener] = None
) -> GpuEcho:
    try:
        with Link(_within_share(terms), far) as link:
            moved = link.echo(addresses)
            for size in (size for size in TIMED_SIZES if size <= moved.bytes * 8):
                (seconds,) = link.time(PING, [(size, ROUND_TRIPS)])
                blank = replace(blank, timed_bytes=size, seconds=seconds)
                if seconds > SLOW:
                    break
    except TransferFailure as failure:
        return replace(blank, error=str(failure))
    return replace(blank, bytes=moved.bytes, transports=moved.transports, route=link.gpu_route)


def _with_culprits(report: Report, terms: Terms, slow: GpuEcho, address: str) -> GpuEcho:
    cured = []

    def is_direct(other: Terms) -> bool:
        echo = _echo(other._replace(environ={**other.environ, **slow.settings}), slow, [address])
        if echo.error or echo.route != transports.CUDA_IPC or echo.timed_bytes < slow.timed_bytes:
            return False
        cured.append(echo)
        return True

    culprits = transfer.culprits(terms, report.environment, is_direct)
    rates = [echo.timed_bytes / echo.seconds for echo in cured if echo.seconds]
    return replace(slow, culprits=culprits, cured_bytes_per_second=max(rates, default=None))


def within_host(report: Report, terms: Terms, address: str) -> GpuEcho:
    assert report.cuda
    terms = terms_on_gpu(terms, report.cuda)
    blank = GpuEcho(report.host, report.host, peer_memory=terms.listeners_memory)
    echo = _echo(terms, blank, [address])
    cure = terms.binding.without_gpu_thread
    can_copy = transports.matching("cuda_copy", report.transports_usable or [])
    if echo.error and cure and can_copy and not cure.items() <= terms.environ.items():
        if echo.hindrance() is None:
            terms = terms._replace(environ={**terms.environ, **cure})
            cured = _echo(terms, replace(blank, settings=cure, uncured=echo.error), [address])
            echo = echo if cured.error else cured
    if echo.route == transports.HOST_COPY and echo.peer_memory == CUDA:
        return _with_culprits(report, terms, echo, address)
    return echo


def to_peer(
    report: Report, terms: Terms, peer: str, addresses: Sequence[str], far: RemoteListener
) -> GpuEcho:
    return _echo(terms._replace(memory=CUDA), GpuEcho(report.host, peer), addresses, far)
