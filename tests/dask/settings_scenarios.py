"""Asks the protocol's own rules, which need Dask. Each prints its answer as JSON."""

import asyncio
import json
import resource
import sys
import types
from pathlib import Path

import dask.config
from ucx_check.system import libucp
from ucx_dask import adapters, config, exercise, limits, message, node, settings

MIB = 1 << 20


def transports(*values):
    ways = [(False, True), (False, False), (True, True)]
    return [[settings.safe_transports(value, *way) for way in ways] for value in values]


def on_node(name):
    node.RDMA_DEVICES = Path(name)
    node.this_node.cache_clear()


def end(number, name):
    on_node(name)
    own = {"requires_encryption": False, "is_worker": True, "doubts_fabric": False}
    return node.End("", "", [], **{**node.surroundings(), "node": str(number)}, **own)


def between(*ends):
    cause = node.obstacle(*ends)
    assert cause == node.obstacle(*ends[::-1])
    return cause


def obstacles(*pairs):
    def obstacle(pair):
        cause = between(*(end(*each) for each in enumerate(pair.split())))
        return cause and "fault: " * cause.is_fault + cause.text

    return {pair: obstacle(pair) for pair in pairs}


def kinds_where_one_end_differs(*cases):
    plain = end(0, "none")
    causes = (between(plain, plain._replace(**json.loads(case))) for case in cases)
    return [cause and cause.kind for cause in causes]


def contexts(*cases):
    def of(tls="all", version=(1, 19), within_node=False, piece_bytes=None, tcp=None):
        current = {"TLS": tls, "ALLOC_PRIO": "md:sysv,md:posix,huge,heap", "RCACHE_MAX_SIZE": ""}
        pinning, libraries = limits.Pinning(MIB, piece_bytes), ["lib/libuct.so.0"]
        with dask.config.set({config.UCX_TCP: tcp}):
            return settings.for_context(
                current, tuple(version), libraries, within_node, True, pinning, False
            )

    return [of(**json.loads(case)) for case in cases]


def has_gpudirect(*cases):
    def of(case):
        opened, domains = (each.split() for each in case.split(" | "))
        libucp.gpu_memory_domains = lambda _: domains
        adapter = types.SimpleNamespace(_context=types.SimpleNamespace(handle=0))
        return adapters.Adapter._adapters_take_gpu_memory(adapter, opened)

    return {case: of(case) for case in cases}


def beats(*sizes):
    return [message.timeout_beats([types.SimpleNamespace(nbytes=int(size))]) for size in sizes]


def exercised():
    """The peer `slow` takes two seconds for an echo, and `wrong` changes the data."""
    clock = types.SimpleNamespace(now=100.0, perf_counter=lambda: clock.now)

    def rpc(peer):
        async def echo(data):
            clock.now += 2
            return data.data if peer == "slow" else data.data[::-1]

        return types.SimpleNamespace(echo=echo)

    exercise.time, worker = clock, types.SimpleNamespace(rpc=rpc)
    errors = asyncio.run(exercise.unreachable(["slow", "wrong"], 10, worker))
    return errors, asyncio.run(exercise.bytes_per_second("slow", worker)) / exercise.TIMED_BYTES


def pinning(*cases):
    def of(memory, lockable):
        resource.getrlimit = lambda _: (max(-1, lockable * MIB), -1)
        return [each and each / MIB for each in limits.Pinning.of(memory * MIB)]

    on_node("up")
    return {case: of(*map(int, case.split())) for case in cases}


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
